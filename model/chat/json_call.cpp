// Qwen's JSON form, in which one of the two tags may be missing or doubled, and Llama 3's.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "model/chat/call_reader.h"
#include "model/chat/json_object.h"
#include "model/chat/markers.h"
#include "model/chat/scanning.h"
#include "model/chat/tags.h"
#include "model/json/json.h"

namespace diemux::chat {
namespace {

using Json = json::Value;
using Kind = Tag::Kind;
using json::Fractions::kAsWritten;

std::optional<ToolCall> call_in(std::string_view text) {
  Json call = json::parse_embedded(text, kAsWritten);
  if (!call.contains("name") || !call["name"].is_string() ||
      call["name"].get<std::string>().empty())
    return std::nullopt;
  const char* key = call.contains("arguments") ? "arguments" : "parameters";
  // Any other member would be lost.
  const bool has_type = call.contains("type") && call["type"] == "function";
  if (call.size() != 1 + call.count(key) + (has_type ? 1 : 0)) return std::nullopt;
  Json arguments = std::move(call[key]);
  if (arguments.is_null()) arguments = Json::object();
  if (arguments.is_string())
    arguments = json::parse_embedded(arguments.get<std::string>(), kAsWritten);
  if (!arguments.is_object()) return std::nullopt;
  return ToolCall{call["name"].get<std::string>(), json::to_text(arguments)};
}

class JsonReader : public CallReader {
 public:
  explicit JsonReader(const ReplyFormat& format) : format_(format) {}

  std::optional<Verdict> read(std::string_view text, bool has_ended) override {
    while (!object_) {
      const Tag tag = next_tag(text, at_, has_ended);
      if (tag.is(Kind::kUnsure)) return std::nullopt;
      if (tag.is(Kind::kOpensCall) && !is_llama()) {
        ++opening_tags_;
        at_ = tag.end;
        continue;
      }
      const std::optional<bool> is_call = begins_call(text.substr(tag.begin));
      if (!is_call && !has_ended) return std::nullopt;
      if (is_call != true) return Verdict{at_};
      object_.emplace(tag.begin);
    }
    if (!object_->scan(text) && !has_ended) return std::nullopt;
    at_ = object_->end();
    if (!object_->is_closed()) return Verdict{at_};
    const Tag next = next_tag(text, at_, has_ended);
    if (next.is(Kind::kUnsure)) return std::nullopt;
    std::optional<ToolCall> call = call_in(object_->object_in(text));
    if (!call || !is_meant(*call, text, next)) return Verdict{at_};
    return Verdict{next.is(Kind::kClosesCall) || next.is(Kind::kEnd) ? next.end : at_, call};
  }

 private:
  bool is_llama() const { return format_.call_syntax == CallSyntax::kLlama3; }

  // Nothing while it is too early to say.
  static std::optional<bool> begins_call(std::string_view text) {
    if (!text.starts_with('{')) return false;
    const std::string_view key = trim_left(text.substr(1));
    for (const char* known : {R"("name")", R"("type")", R"("arguments")", R"("parameters")"}) {
      if (key.starts_with(known)) return true;
      if (may_start_with(key, known)) return std::nullopt;
    }
    return false;
  }

  bool is_meant(const ToolCall& call, std::string_view text, const Tag& next) const {
    const std::string_view body = object_->object_in(text);
    // Without an opening tag, only the name tells a call from an answer in JSON. With one, an
    // unknown tool is left for the client to report to the model.
    if (opening_tags_ == 0 && find_tool(format_, call.name) == nullptr) return false;
    if (is_llama())
      return next.is(Kind::kEnd) && (!format_.enforcement || was_enforced(call, body));
    const bool has_close = next.is(Kind::kClosesCall);
    if (opening_tags_ == 1 && has_close) return true;
    // The missing tag may be the one in a string.
    if (body.find(kCallOpen) != body.npos || body.find(kCallClose) != body.npos) return false;
    if (has_close || opening_tags_ == 0) return has_close;
    return !next.is(Kind::kText) || !continues_json(text[next.begin]);
  }

  bool was_enforced(const ToolCall& call, std::string_view body) const {
    const std::string solid = without_spaces(std::string(body));
    return std::ranges::any_of(kLlamaCallStarts,
                               [&](auto start) { return solid.starts_with(start); }) &&
           !format_.enforcement->objection(call.name, call.arguments);
  }

  const ReplyFormat& format_;
  std::size_t at_ = 0;
  std::size_t opening_tags_ = 0;
  std::optional<ObjectScanner> object_;
};

}  // namespace

std::unique_ptr<CallReader> make_json_reader(const ReplyFormat& format) {
  return std::make_unique<JsonReader>(format);
}

}  // namespace diemux::chat
