#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "daemon/api/openai/openai.h"
#include "daemon/api/openai/printer.h"
#include "daemon/api/openai/tools.h"
#include "daemon/api/reading.h"
#include "daemon/api/responses/printer.h"
#include "daemon/api/responses/responses.h"

namespace diemux::api::responses {
namespace {

using chat::Message;
using chat::Part;
using chat::Role;

constexpr const char* kUnsupported = R"({"background": false, "prompt": null, "top_logprobs": 0})";
// With what a response says if the request does not.
constexpr const char* kRepeated = R"({
  "instructions": null, "max_output_tokens": null, "metadata": {}, "parallel_tool_calls": true,
  "reasoning": null, "temperature": null, "text": {"format": {"type": "text"}},
  "tool_choice": "auto", "tools": [], "top_p": null
})";
// They are printed on the event loop, up to three times.
constexpr std::size_t kMaxRepeatedBytes = 256 << 10;
constexpr const char* kNoState = "cannot be used, since nothing is stored: send the whole history";

std::string name_for_model(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + "." + name;
}

std::string name_for_model(const Fields& tool) {
  return name_for_model(tool.text("namespace").value_or(""), tool.text("name").value_or(""));
}

// Of a string, or of a list of parts.
std::string read_text(const Fields& item, const char* name, bool is_result = false) {
  if (!item[name].is_array()) return item.required_text(name);
  std::string text;
  for (const Fields& part : item.objects(name)) {
    const std::string type = part.required_text("type");
    if (type.ends_with("text") || type == "refusal") {
      append_paragraph(text, part.required_text(type == "refusal" ? "refusal" : "text"));
    } else if (is_result) {
      append_paragraph(text, unreadable_result(type));
    } else {
      part.reject("type", fmt::format("is {}, but only text is supported", excerpt(type)));
    }
  }
  return text;
}

// One turn of the assistant's is several items: its reasoning, its message and each of its calls.
Message& open_turn(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != Role::kAssistant) {
    messages.push_back({.role = Role::kAssistant});
  }
  return messages.back();
}

void add_message(const Fields& item, std::vector<Message>& messages) {
  const std::string role = item.required_text("role");
  std::string text = read_text(item, "content");
  if (role == "assistant") return append_paragraph(open_turn(messages).content, text);
  if (role != "user" && role != "system" && role != "developer") {
    item.reject("role", "must be system, developer, user or assistant");
  }
  messages.push_back({role == "user"     ? Role::kUser
                      : role == "system" ? Role::kSystem
                                         : Role::kDeveloper,
                      std::move(text)});
}

void add_reasoning(const Fields& item, std::vector<Message>& messages) {
  const char* name = is_something(item["content"]) ? "content" : "summary";
  if (!is_something(item[name])) return;
  std::optional<std::string>& reasoning = open_turn(messages).reasoning;
  if (!reasoning) reasoning.emplace();
  append_paragraph(*reasoning, read_text(item, name));
}

void add_item(const Fields& item, std::vector<Message>& messages) {
  const std::string type = item.text("type").value_or("message");
  if (type == "message") return add_message(item, messages);
  if (type == "reasoning") return add_reasoning(item, messages);
  if (type == "function_call" || type == "custom_tool_call") {
    item.required_text("name");
    open_turn(messages).calls.push_back({item.required_text("call_id"), name_for_model(item),
                                         type == "function_call" ? read_arguments(item, "arguments")
                                                                 : openai::custom_arguments(item)});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = Role::kTool,
                        .content = read_text(item, "output", /*is_result=*/true),
                        .call_id = item.required_text("call_id")});
  } else if (type == "item_reference") {
    item.reject("id", kNoState);
  } else {
    item.reject("type", fmt::format("is {}, which is not supported", excerpt(type)));
  }
}

std::vector<Message> read_messages(const Fields& body) {
  std::vector<Message> messages;
  if (is_something(body["instructions"])) {
    messages.push_back({Role::kSystem, body.required_text("instructions")});
  }
  if (body["input"].is_string()) {
    messages.push_back({Role::kUser, body.required_text("input")});
  } else {
    for (const Fields& item : body.objects("input")) add_item(item, messages);
  }
  return messages;
}

// Any other type is a tool that OpenAI's servers run, such as a search. The model does without it.
void add_tools(const Fields& owner, const std::string& space, std::vector<chat::ToolOffer>& tools,
               Delivery& delivery) {
  for (const Fields& tool : owner.objects("tools")) {
    const std::string type = tool.required_text("type");
    if (type == "namespace") add_tools(tool, tool.required_text("name"), tools, delivery);
    if (type != "function" && type != "custom") continue;
    chat::ToolOffer offer =
        type == "custom" ? openai::read_custom_tool(tool) : read_flat_tool(tool, "parameters");
    const ToolForm form{offer.name, space, type == "custom"};
    offer.name = name_for_model(space, offer.name);
    delivery.tools[offer.name] = form;
    tools.push_back(std::move(offer));
  }
}

std::optional<std::string> read_format(const Fields& format) {
  const std::string type = format.text("type").value_or("text");
  if (type == "text") return std::nullopt;
  if (type == "json_object") return grammar::kAnyObject;
  if (type != "json_schema") format.reject("type", "must be text, json_object or json_schema");
  return read_schema(format, "schema");
}

json::Shared repeated_settings(const Fields& body) {
  Json settings = json::parse_embedded(kRepeated);
  for (const auto& field : settings.items()) {
    const Json& given = body[field.key()];
    if (!given.is_null() && json::to_text(given).size() <= kMaxRepeatedBytes) field.value() = given;
  }
  return json::share(std::move(settings));
}

Parsed parse(const Fields& body) {
  static const Json kNeutral = json::parse_embedded(kUnsupported);
  reject_unless_neutral(body, kNeutral);
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (body.has(name)) body.reject(name, kNoState);
  }
  Query query{.model = body.text("model").value_or(""), .options = read_sampling(body)};
  query.options.max_tokens = read_token_limit(body, {"max_output_tokens"});
  query.options.constraint.json_schema = read_format(body.object("text").object("format"));
  Delivery delivery{.stream = body.flag("stream").value_or(false),
                    .settings = repeated_settings(body)};
  chat::Conversation conversation{.messages = read_messages(body),
                                  .effort = read_effort(body.object("reasoning"), "effort")};
  if (body.has("tools")) add_tools(body, "", conversation.tools, delivery);
  openai::read_tool_choice(
      body, [](const Fields& tool) { return name_for_model(tool); }, conversation.tools,
      query.options);
  query.inputs.emplace_back(std::move(conversation));
  query.options.streams_calls =
      delivery.stream &&
      std::ranges::none_of(delivery.tools, [](const auto& tool) { return tool.second.is_custom; });
  return {std::move(query), make_printer(std::move(delivery))};
}

std::string name_of(Part part, std::size_t /*index*/) {
  if (part == Part::kEffort) return "reasoning.effort";
  const std::string name = usual_name_of(part);
  return name == "messages" ? "input" : name;
}

}  // namespace

const Dialect kResponses{parse, name_of, openai::describe, openai::refusal};

}  // namespace diemux::api::responses
