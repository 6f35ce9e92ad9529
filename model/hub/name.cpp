#include "model/hub/name.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "model/gguf/io.h"

namespace diemux::hub {

bool is_plain(std::string_view part) {
  constexpr std::size_t kMaxBytes = 160;
  return !part.empty() && part.size() <= kMaxBytes && part.front() != '.' &&
         std::all_of(part.begin(), part.end(), [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
         });
}

namespace {

// With the longest QUANT, it still makes a file's name.
bool is_revision(std::string revision) {
  constexpr std::size_t kMaxBytes = 80;
  const std::size_t escaped_size = revision.size() + 2 * std::ranges::count(revision, '/');
  std::ranges::replace(revision, '/', '-');
  return escaped_size <= kMaxBytes && is_plain(revision);
}

}  // namespace

std::string upper_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return text;
}

std::string ModelName::escaped_revision() const {
  std::string escaped;
  for (const char c : revision) escaped += c == '/' ? "%2F" : std::string(1, c);
  return revision.empty() ? "main" : escaped;
}

ModelName parse_model_name(std::string_view model) {
  std::string rest(is_hub_name(model) ? model.substr(3) : "");
  std::optional<std::string> revision;
  if (const std::size_t at = rest.find('@'); at != std::string::npos) {
    revision = rest.substr(at + 1, rest.find(':', at) - at - 1);
    rest.erase(at, 1 + revision->size());
  }
  const std::size_t colon = rest.find(':');
  const std::string id = rest.substr(0, colon);
  const std::size_t slash = id.find('/');
  ModelName name{id.substr(0, slash), slash == std::string::npos ? "" : id.substr(slash + 1),
                 colon == std::string::npos ? "" : upper_case(rest.substr(colon + 1)),
                 revision == "main" ? "" : revision.value_or("")};
  if (!is_plain(name.owner) || !is_plain(name.repo) || (revision && !is_revision(*revision)) ||
      (colon != std::string::npos && !is_plain(name.quant))) {
    throw Error(
        fmt::format("{} is not of the form hf:OWNER/REPO[@REVISION][:QUANT], made of letters, "
                    "digits, - _ and .",
                    gguf::printable(model)));
  }
  return name;
}

}  // namespace diemux::hub
