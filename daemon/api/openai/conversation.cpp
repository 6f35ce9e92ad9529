#include "daemon/api/openai/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "daemon/api/openai/tools.h"
#include "daemon/api/reading.h"

namespace diemux::api::openai {
namespace {

using chat::Role;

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
    owner.reject("type", "must be 'function' or 'custom'");
  }
  if (!owner.has("function")) owner.reject("function", "must be an object");
  return owner.object("function");
}

chat::PastCall read_call(const Fields& call) {
  if (call["type"] == "custom") {
    const Fields custom = call.object("custom");
    return {text_if_any(call, "id"), custom.required_text("name"), custom_arguments(custom)};
  }
  const Fields function = function_of(call);
  chat::PastCall past;
  past.id = text_if_any(call, "id");
  past.name = function.required_text("name");
  past.arguments = read_arguments(function, "arguments");
  past.extras = {extras_of(call, {"function"}), extras_of(function, {"name", "arguments"})};
  return past;
}

Role read_role(const Fields& message) {
  if (message["role"] == "function") return Role::kTool;  // Its earlier name.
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
    const Fields call = fields.object("function_call");
    message.calls.push_back(
        {.name = call.required_text("name"), .arguments = read_arguments(call, "arguments")});
  }
  if (is_something(fields["tool_calls"])) {
    for (const Fields& call : fields.objects("tool_calls"))
      message.calls.push_back(read_call(call));
  }
  message.call_id = text_if_any(fields, "tool_call_id");
  message.extras = extras_of(fields, {"role", "content", "tool_calls", "function_call"});
  return message;
}

// vLLM's way to ask for the rest of the last message.
bool continues_last(const Fields& body, const std::vector<chat::Message>& messages) {
  const bool continues = body.flag("continue_final_message").value_or(false);
  if (!continues && body.flag("add_generation_prompt") == false) {
    body.reject("add_generation_prompt", "may be false only with `continue_final_message`");
  }
  if (continues && (messages.empty() || messages.back().role != Role::kAssistant ||
                    !messages.back().calls.empty())) {
    body.reject("continue_final_message", "needs a last message of the assistant's, without calls");
  }
  return continues;
}

}  // namespace

chat::ToolOffer read_tool(const Fields& tool) {
  if (tool["type"] == "custom") return read_custom_tool(tool.object("custom"));
  const Fields function = function_of(tool);
  chat::ToolOffer offer;
  offer.name = function.required_text("name");
  offer.description = text_if_any(function, "description");
  offer.parameters = function.share(function.object("parameters").raw());
  offer.strict = is_something(function["strict"]);
  offer.extras = {extras_of(tool, {"function"}), extras_of(function, {"name", "parameters"})};
  return offer;
}

void read_variables(const Fields& body, chat::Conversation& conversation) {
  conversation.variables = body.share(body.object("chat_template_kwargs").raw());
  conversation.thinking = body.flag("enable_thinking");
  conversation.effort = read_effort(body, "reasoning_effort");
  if (!conversation.effort && body["reasoning"].is_object()) {
    conversation.effort = read_effort(body.object("reasoning"), "effort");
  }
}

chat::Conversation read_conversation(const Fields& body) {
  chat::Conversation conversation;
  for (const Fields& message : body.objects("messages")) {
    conversation.messages.push_back(read_message(message));
  }
  if (body.has("tools")) {
    for (const Fields& tool : body.objects("tools")) conversation.tools.push_back(read_tool(tool));
  }
  read_variables(body, conversation);
  if (continues_last(body, conversation.messages)) continue_any_last_answer(conversation);
  return conversation;
}

}  // namespace diemux::api::openai
