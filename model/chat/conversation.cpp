#include "model/chat/conversation.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "model/chat/bounded_json.h"
#include "model/jinja/print.h"
#include "model/text/tokenizer.h"

namespace diemux::chat {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;
using Kind = Value::Kind;

constexpr std::size_t kMaxToolNameBytes = 256;

Value own_string(std::string_view text) {
  return Value(Text(text));
}

// An object of the request, with its path for messages. A field that is null counts as absent.
class Object {
 public:
  Object(const Value& value, std::string path) : path_(std::move(path)) {
    if (!value.is(Kind::kDict)) throw text::InputError(path_ + " must be an object");
    std::copy_if(value.entries().begin(), value.entries().end(), std::back_inserter(entries_),
                 [](const auto& entry) { return !entry.second.is_missing(); });
  }

  std::string path(std::string_view key) const { return fmt::format("{}.{}", path_, key); }
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const {
    throw text::InputError(fmt::format("{} {}", path(key), problem));
  }

  // Undefined if absent.
  Value get(std::string_view key) const {
    const Value* value = jinja::find_entry(entries_, key);
    return value != nullptr ? *value : Value();
  }
  Text string(std::string_view key) const {
    if (!get(key).is(Kind::kString)) refuse(key, "must be a string");
    return get(key).text();
  }
  Object object(std::string_view key) const { return {get(key), path(key)}; }

  void set(std::string_view key, const Value& value) {
    jinja::set_entry(entries_, own_string(key), value);
  }
  void erase(std::string_view key) {
    std::erase_if(entries_, [key](const auto& entry) { return entry.first.text().bytes() == key; });
  }
  Value value() const { return Value(entries_); }

 private:
  std::string path_;
  Dict entries_;
};

std::vector<Object> objects(const Value& array, const std::string& path) {
  if (!array.is_array()) throw text::InputError(path + " must be an array");
  std::vector<Object> result;
  for (const Value& item : array.items()) {
    result.emplace_back(item, fmt::format("{}[{}]", path, result.size()));
  }
  return result;
}

void require_tool_support(const Abilities& abilities, std::string_view path) {
  if (abilities.call_syntax != CallSyntax::kNone) return;
  throw text::InputError(
      fmt::format("{} cannot be used: this model's chat template has no tool calls in a supported "
                  "form (Qwen XML, Qwen JSON or Llama 3)",
                  path));
}

// Of a tool or a call.
Object function_of(const Object& owner) {
  if (owner.get("type").is_defined() && owner.string("type").bytes() != "function") {
    owner.refuse("type", "must be 'function'");
  }
  return owner.object("function");
}

Text content_of(const Object& message, std::string_view role) {
  const Value content = message.get("content");
  if (content.is(Kind::kString)) return content.text();
  if (!content.is_defined() && (role == "assistant" || role == "tool")) return {};
  if (!content.is_array()) message.refuse("content", "must be a string or an array of text parts");
  Text text;
  for (const Object& part : objects(content, message.path("content"))) {
    const std::string type = part.string("type").bytes();
    if (type != "text" && type != "refusal") {
      part.refuse("type", fmt::format("is '{}', but only text is supported", type));
    }
    text.append(part.string(type));
  }
  return text;
}

// Clients send a string of JSON, and templates want the object.
Value arguments_of(const Object& function) {
  Value arguments = function.get("arguments");
  if (!arguments.is_true()) return Value(Dict());
  if (arguments.is(Kind::kString)) {
    arguments =
        Value::from_json(parse_bounded_json(arguments.text().bytes()), jinja::Origin::kClient);
  }
  if (!arguments.is(Kind::kDict)) function.refuse("arguments", "must hold a JSON object");
  return arguments;
}

void normalize_calls(Object& message, const Abilities& abilities) {
  if (message.get("function_call").is_defined()) {
    message.refuse("function_call", "is not supported; use tool_calls");
  }
  // Some templates only ask whether the field is there.
  if (!message.get("tool_calls").is_true()) return message.erase("tool_calls");
  require_tool_support(abilities, message.path("tool_calls"));
  List calls;
  for (Object& call : objects(message.get("tool_calls"), message.path("tool_calls"))) {
    Object function = function_of(call);
    function.set("name", Value(function.string("name")));
    function.set("arguments", arguments_of(function));
    call.set("function", function.value());
    calls.push_back(call.value());
  }
  message.set("tool_calls", Value(std::move(calls)));
}

std::string role_of(const Object& message, const Abilities& abilities) {
  std::string role = message.string("role").bytes();
  if (role == "developer") return abilities.developer_role ? role : "system";
  if (role == "tool") {
    require_tool_support(abilities, message.path("role") + " 'tool'");
  } else if (role != "system" && role != "user" && role != "assistant") {
    message.refuse("role", "must be system, developer, user, assistant or tool");
  }
  return role;
}

std::string_view normalized_role(const Value& message) {
  return jinja::find_entry(message.entries(), "role")->text().bytes();
}

}  // namespace

List normalize_messages(const Value& messages, const Abilities& abilities) {
  std::vector<Object> given = objects(messages, "messages");
  if (given.empty()) throw text::InputError("messages must not be empty");
  List result;
  Text instructions;
  for (Object& message : given) {
    std::string role = role_of(message, abilities);
    Text content = content_of(message, role);
    if (role == "system" && !abilities.later_system_messages) {
      // There is one place for instructions, at the start. Any later ones are the user's.
      if (result.size() == 1 && normalized_role(result[0]) == "system") {
        instructions.append("\n\n");
        result.clear();
      }
      if (result.empty()) {
        instructions.append(content);
        content = instructions;
      } else {
        role = "user";
      }
    }
    // Some templates build control tokens from the role, which is safe now that it is checked.
    message.set("role", own_string(role));
    message.set("content", Value(std::move(content)));
    if (!message.get("reasoning_content").is_defined() &&
        message.get("reasoning").is(Kind::kString)) {
      message.set("reasoning_content", message.get("reasoning"));
    }
    normalize_calls(message, abilities);
    result.push_back(message.value());
  }
  return result;
}

List normalize_tools(const Value& tools, const Abilities& abilities, std::vector<Tool>& described) {
  List result;
  if (tools.is_missing()) return result;
  std::set<std::string> names;
  for (Object& tool : objects(tools, "tools")) {
    require_tool_support(abilities, "tools");
    const Object function = function_of(tool);
    const std::string name = function.string("name").bytes();
    const bool breaks_syntax = std::any_of(name.begin(), name.end(), [](unsigned char c) {
      return c < ' ' || c == '<' || c == '>' || c == '"' || c == '\\';
    });
    if (name.empty() || name.size() > kMaxToolNameBytes || breaks_syntax) {
      function.refuse("name",
                      fmt::format(R"(must be 1 to {} bytes, without < > " \ or control codes)",
                                  kMaxToolNameBytes));
    }
    if (!names.insert(name).second) function.refuse("name", "repeats an earlier tool's name");
    const Value schema = function.get("parameters");
    if (schema.is_defined() && !schema.is(Kind::kDict)) {
      function.refuse("parameters", "must be an object");
    }
    described.push_back({name,
                         schema.is_true() ? jinja::to_json(schema, {}).bytes()
                                          : R"({"type": "object", "properties": {}})",
                         function.get("strict").is_true()});
    tool.set("function", function.value());
    result.push_back(tool.value());
  }
  return result;
}

std::size_t turns_after_last_user(const List& messages) {
  std::size_t turns = 0;
  std::string_view previous;
  for (const Value& message : messages) {
    const std::string_view role = normalized_role(message);
    turns = role == "user" ? 0 : turns + (role != "tool" || previous != "tool");
    previous = role;
  }
  return turns;
}

}  // namespace diemux::chat
