#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "daemon/api/ollama/ollama.h"
#include "daemon/api/ollama/printer.h"
#include "daemon/api/openai/conversation.h"
#include "daemon/api/prompt.h"
#include "daemon/api/reading.h"

namespace diemux::api::ollama {
namespace {

using chat::Message;
using chat::Part;
using chat::Role;

constexpr const char* kUnsupported =
    R"({"images": [], "template": "", "context": [], "logprobs": false, "top_logprobs": 0})";

Message read_message(const Fields& fields) {
  const auto role = std::ranges::find(chat::kRoleNames, fields.required_text("role"));
  if (role == chat::kRoleNames.end())
    fields.reject("role", "must be system, user, assistant or tool");
  if (is_something(fields["images"])) fields.reject("images", "is not supported; only text is");
  Message message{.role = static_cast<Role>(role - chat::kRoleNames.begin()),
                  .content = fields.text("content").value_or(""),
                  .call_id = fields.text("tool_call_id")};
  if (is_something(fields["thinking"])) message.reasoning = fields.text("thinking");
  if (!is_something(fields["tool_calls"])) return message;
  for (const Fields& call : fields.objects("tool_calls")) {
    const Fields function = call.object("function");
    message.calls.push_back(
        {call.text("id"), function.required_text("name"), read_arguments(function, "arguments")});
  }
  return message;
}

chat::Conversation conversation_of(const Fields& body, std::vector<Message> messages) {
  chat::Conversation conversation{.messages = std::move(messages)};
  if (body["think"].is_string()) {
    conversation.effort = read_effort(body, "think");
  } else {
    conversation.thinking = body.flag("think");
  }
  return conversation;
}

Input read_chat(const Fields& body) {
  std::vector<Message> messages;
  for (const Fields& message : body.objects("messages")) messages.push_back(read_message(message));
  chat::Conversation conversation = conversation_of(body, std::move(messages));
  continue_any_last_answer(conversation);
  if (!body.has("tools")) return conversation;
  for (const Fields& tool : body.objects("tools")) {
    conversation.tools.push_back(openai::read_tool(tool));
  }
  return conversation;
}

Input read_prompt(const Fields& body) {
  std::string prompt = body.text("prompt").value_or("");
  if (is_something(body["suffix"])) return Gap{std::move(prompt), body.required_text("suffix")};
  if (body.flag("raw").value_or(false)) return prompt;
  std::vector<Message> messages;
  if (is_something(body["system"]))
    messages.push_back({Role::kSystem, body.required_text("system")});
  messages.push_back({Role::kUser, std::move(prompt)});
  return conversation_of(body, std::move(messages));
}

Options read_options(const Fields& body) {
  const Fields fields = body.object("options");
  // Many clients send their own default for this, whether or not there is a penalty.
  reject_other_samplers(fields, {"repeat_last_n"});
  Options options = read_sampling(fields);
  options.stop_strings = read_stop_strings(fields, "stop");
  if (const auto limit = fields.integer("num_predict", -2, UINT32_MAX)) {
    options.max_tokens = *limit > 0 ? *limit : UINT32_MAX;
  }
  const Json& format = body["format"];
  if (format.is_object()) {
    options.constraint.json_schema = read_schema(body, "format");
  } else if (format == "json") {
    options.constraint.json_schema = grammar::kAnyObject;
  } else if (is_something(format)) {
    body.reject("format", R"(must be "json" or a JSON schema)");
  }
  return options;
}

Parsed parse(const Fields& body, Route route) {
  static const Json kNeutral = json::parse_embedded(kUnsupported);
  reject_unless_neutral(body, kNeutral);
  Query query{.model = body.text("model").value_or(""), .options = read_options(body)};
  const bool is_chat = route == Route::kChat;
  if (is_chat ? !is_something(body["messages"])
              : !is_something(body["prompt"]) && !is_something(body["suffix"])) {
    return {.query = std::move(query), .answer = [route](const Query&, const ModelTraits& model) {
              return loaded(route, model.name);
            }};
  }
  query.inputs.push_back(is_chat ? read_chat(body) : read_prompt(body));
  return {std::move(query), make_printer(route, body.flag("stream").value_or(true))};
}

std::string name_of(Part part, std::size_t /*index*/) {
  if (part == Part::kEffort) return "think";
  const bool is_option = part == Part::kStopStrings || part == Part::kBiases ||
                         part == Part::kBias || part == Part::kIgnoreStop;
  return (is_option ? "options." : "") + usual_name_of(part);
}

std::string describe(const TooLong& excess) {
  return fmt::format("the input length exceeds the context length: {} {}, and the context has {}",
                     excess.amount, excess.unit, excess.context);
}

}  // namespace

const Dialect kApiChat{[](const Fields& body) { return parse(body, Route::kChat); }, name_of,
                       describe, refusal};
const Dialect kApiGenerate{[](const Fields& body) { return parse(body, Route::kGenerate); },
                           name_of, describe, refusal};

}  // namespace diemux::api::ollama
