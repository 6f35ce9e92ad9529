#include "daemon/api/openai/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace diemux::api::openai {
namespace {

using chat::Role;

// Whether a template would take it for true. Clients write "nothing" in many ways.
bool is_something(const Json& value) {
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return !value.empty() && value != false && value != 0;
}

// For a field that only templates read, so that another type is passed on and not refused.
std::optional<std::string> text_if_any(const Fields& object, const std::string& name) {
  return object[name].is_string() ? object.text(name) : std::nullopt;
}

// `typed` are the fields that the caller has read.
chat::Extras extras_of(const Fields& object, std::initializer_list<std::string_view> typed) {
  chat::Extras extras;
  for (const auto& field : object.raw().items()) {
    if (field.value().is_null()) continue;
    const bool is_typed = std::ranges::find(typed, field.key()) != typed.end();
    extras.push_back({field.key(), is_typed ? nullptr : object.share(field.value())});
  }
  return extras;
}

// Of a tool or a call.
Fields function_of(const Fields& owner) {
  if (owner.text("type").value_or("function") != "function") {
    owner.reject("type", "must be 'function'");
  }
  if (!owner.has("function")) owner.reject("function", "must be an object");
  return owner.object("function");
}

// Templates need an object. A client cannot mend its history, where a call may have been cut short,
// so anything else becomes the one member of an object.
json::Shared read_arguments(const Fields& function) {
  const Json& given = function["arguments"];
  if (!is_something(given)) return nullptr;
  if (given.is_object()) return function.share(given);
  Json arguments = given;
  // Some clients encode the string once more.
  for (int layer = 0; layer < 2 && arguments.is_string(); ++layer) {
    arguments = json::parse_embedded(arguments.get_ref<const std::string&>());
  }
  if (arguments.is_null()) return nullptr;
  return json::share(arguments.is_object() ? std::move(arguments)
                                           : Json{{"invalid_arguments", given}});
}

chat::PastCall read_call(const Fields& call) {
  const Fields function = function_of(call);
  chat::PastCall past;
  past.id = text_if_any(call, "id");
  past.name = function.required_text("name");
  past.arguments = read_arguments(function);
  past.extras = {extras_of(call, {"function"}), extras_of(function, {"name", "arguments"})};
  return past;
}

Role read_role(const Fields& message) {
  const auto found = std::ranges::find(chat::kRoleNames, message.required_text("role"));
  if (found == chat::kRoleNames.end()) {
    message.reject("role", "must be system, developer, user, assistant or tool");
  }
  return static_cast<Role>(found - chat::kRoleNames.begin());
}

std::string read_content(const Fields& message, Role role) {
  const Json& content = message["content"];
  if (content.is_string()) return content;
  if (content.is_null() && (role == Role::kAssistant || role == Role::kTool)) return "";
  if (!content.is_array()) message.reject("content", "must be a string or an array of text parts");
  std::string text;
  for (const Fields& part : message.objects("content")) {
    const std::string type = part.required_text("type");
    if (type != "text" && type != "refusal") {
      part.reject("type", fmt::format("is {}, but only text is supported", excerpt(type)));
    }
    text += part.required_text(type);
  }
  return text;
}

chat::Message read_message(const Fields& fields) {
  chat::Message message;
  message.role = read_role(fields);
  message.content = read_content(fields, message.role);
  message.reasoning =
      text_if_any(fields, fields.has("reasoning_content") ? "reasoning_content" : "reasoning");
  if (fields.has("function_call")) {
    fields.reject("function_call", "is not supported; use tool_calls");
  }
  if (is_something(fields["tool_calls"])) {
    for (const Fields& call : fields.objects("tool_calls"))
      message.calls.push_back(read_call(call));
  }
  message.call_id = text_if_any(fields, "tool_call_id");
  message.extras = extras_of(fields, {"role", "content", "tool_calls"});
  return message;
}

chat::ToolOffer read_tool(const Fields& tool) {
  const Fields function = function_of(tool);
  chat::ToolOffer offer;
  offer.name = function.required_text("name");
  offer.description = text_if_any(function, "description");
  offer.parameters = function.share(function.object("parameters").raw());
  offer.strict = is_something(function["strict"]);
  offer.extras = {extras_of(tool, {"function"}), extras_of(function, {"name", "parameters"})};
  return offer;
}

std::optional<chat::Effort> read_effort(const Fields& body) {
  std::optional<std::string> effort = body.text("reasoning_effort");
  if (!effort && body["reasoning"].is_object()) effort = body.object("reasoning").text("effort");
  if (!effort) return std::nullopt;
  const auto found = std::ranges::find(chat::kEffortNames, *effort);
  if (found == chat::kEffortNames.end()) {
    body.reject("reasoning_effort",
                fmt::format("must be one of {}", fmt::join(chat::kEffortNames, ", ")));
  }
  return static_cast<chat::Effort>(found - chat::kEffortNames.begin());
}

}  // namespace

chat::Conversation read_conversation(const Fields& body) {
  chat::Conversation conversation;
  for (const Fields& message : body.objects("messages")) {
    conversation.messages.push_back(read_message(message));
  }
  if (body.has("tools")) {
    for (const Fields& tool : body.objects("tools")) conversation.tools.push_back(read_tool(tool));
  }
  conversation.variables = body.share(body.object("chat_template_kwargs").raw());
  conversation.thinking = body.flag("enable_thinking");
  conversation.effort = read_effort(body);
  return conversation;
}

}  // namespace diemux::api::openai
