#include "model/chat/tags.h"

#include <array>

#include "model/chat/markers.h"
#include "model/chat/scanning.h"

namespace diemux::chat {
namespace {

using Kind = Tag::Kind;

constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::array<std::pair<Kind, std::string_view>, 6> kSpellings = {{
    {Kind::kOpensCall, kCallOpen},
    {Kind::kOpensFunction, kFunctionOpen},
    {Kind::kOpensParameter, kParameterOpen},
    {Kind::kClosesCall, kCallClose},
    {Kind::kClosesFunction, kFunctionClose},
    {Kind::kClosesParameter, kParameterClose},
}};

}  // namespace

Tag tag_at(std::string_view text, std::size_t at, bool has_ended) {
  const std::string_view rest = text.substr(at);
  if (rest.empty()) return {has_ended ? Kind::kEnd : Kind::kUnsure, at, at};
  const Tag none{Kind::kText, at, at};
  const Tag unfinished{has_ended ? Kind::kText : Kind::kUnsure, at, at};
  for (const auto& [kind, spelling] : kSpellings) {
    if (!may_start_with(rest, spelling)) continue;
    if (rest.size() < spelling.size()) return unfinished;
    if (spelling.ends_with('>')) return {kind, at, at + spelling.size()};
    const std::string_view name = rest.substr(spelling.size(), kMaxNameBytes);
    const std::size_t size = name.find_first_of("<>\n");
    if (size == name.npos) return name.size() < kMaxNameBytes ? unfinished : none;
    if (size == 0 || name[size] != '>') return none;
    return {kind, at, at + spelling.size() + size + 1, name.substr(0, size)};
  }
  return none;
}

Tag next_tag(std::string_view text, std::size_t from, bool has_ended) {
  return tag_at(text, text.size() - trim_left(text.substr(from)).size(), has_ended);
}

}  // namespace diemux::chat
