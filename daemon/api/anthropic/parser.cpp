#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "daemon/api/anthropic/anthropic.h"
#include "daemon/api/anthropic/printer.h"
#include "daemon/api/prompt.h"
#include "daemon/api/reading.h"

namespace diemux::api::anthropic {
namespace {

using chat::Message;
using chat::Part;
using chat::Role;

// A coding agent opens its system prompt with this. The line differs between conversations, so no
// prefix after it would ever be found in the cache.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";

// A string stands for one block of text.
std::vector<Fields> blocks_of(const Fields& owner, const char* name) {
  if (!owner.has(name)) return {};
  if (owner[name].is_array()) return owner.objects(name);
  if (!owner[name].is_string()) owner.reject(name, "must be a string or an array of blocks");
  return {Fields(json::share({{"type", "text"}, {"text", owner[name]}}))};
}

std::string read_system(const Fields& body) {
  std::string system;
  for (const Fields& block : blocks_of(body, "system")) {
    std::string text = block.required_text("text");
    if (text.starts_with(kBillingHeader))
      text.erase(0, text.find_first_not_of('\n', text.find('\n')));
    append_paragraph(system, text);
  }
  return system;
}

Message read_result(const Fields& result) {
  Message message{.role = Role::kTool, .call_id = result.required_text("tool_use_id")};
  for (const Fields& block : blocks_of(result, "content")) {
    const std::string type = block.required_text("type");
    if (type == "text" || type == "tool_reference") {
      append_paragraph(message.content, block.required_text(type == "text" ? "text" : "tool_name"));
    } else {
      append_paragraph(message.content, unreadable_result(type));
    }
  }
  return message;
}

Role read_role(const Fields& message) {
  const std::string role = message.required_text("role");
  if (role == "user") return Role::kUser;
  if (role == "assistant") return Role::kAssistant;
  if (role != "system") message.reject("role", "must be user, assistant or system");
  return Role::kSystem;
}

// Each result of a tool is a message of its own, before the rest.
void add_message(const Fields& fields, std::vector<Message>& messages) {
  Message message{.role = read_role(fields)};
  const std::size_t earlier = messages.size();
  for (const Fields& block : blocks_of(fields, "content")) {
    const std::string type = block.required_text("type");
    if (type == "text") {
      append_paragraph(message.content, block.required_text("text"));
    } else if (type == "thinking") {
      if (!message.reasoning) message.reasoning.emplace();
      append_paragraph(*message.reasoning, block.required_text("thinking"));
    } else if (type == "tool_use") {
      message.calls.push_back(
          {block.required_text("id"), block.required_text("name"), read_arguments(block, "input")});
    } else if (type == "tool_result") {
      messages.push_back(read_result(block));
    } else if (type != "redacted_thinking") {
      block.reject("type", fmt::format("is {}, but only text, thinking and tools are supported",
                                       excerpt(type)));
    }
  }
  if (messages.size() == earlier || !message.content.empty())
    messages.push_back(std::move(message));
}

void read_thinking(const Fields& body, chat::Conversation& conversation, Options& options) {
  const Fields thinking = body.object("thinking");
  const std::string type = thinking.text("type").value_or("adaptive");
  if (type != "enabled" && type != "disabled" && type != "adaptive") {
    thinking.reject("type", "must be enabled, disabled or adaptive");
  }
  if (type != "adaptive") conversation.thinking = type == "enabled";
  options.max_reasoning_tokens = read_token_limit(thinking, {"budget_tokens"});
  conversation.effort = read_effort(body.object("output_config"), "effort");
}

chat::Conversation read_conversation(const Fields& body) {
  chat::Conversation conversation;
  if (std::string system = read_system(body); !system.empty()) {
    conversation.messages.push_back({.role = Role::kSystem, .content = std::move(system)});
  }
  for (const Fields& message : body.objects("messages"))
    add_message(message, conversation.messages);
  continue_any_last_answer(conversation);
  if (!body.has("tools")) return conversation;
  for (const Fields& tool : body.objects("tools")) {
    // The others are tools that Anthropic defines, and whose schemas no request holds.
    if (tool.text("type").value_or("custom") != "custom") continue;
    conversation.tools.push_back(read_flat_tool(tool, "input_schema"));
  }
  return conversation;
}

void read_tool_choice(const Fields& choice, Options& options) {
  const std::string type = choice.text("type").value_or("auto");
  if (type != "auto" && type != "any" && type != "tool" && type != "none") {
    choice.reject("type", "must be auto, any, tool or none");
  }
  options.forbid_calls = type == "none";
  grammar::Constraint& constraint = options.constraint;
  constraint.require_call = type == "any" || type == "tool";
  if (type == "tool") constraint.only_tool = choice.required_text("name");
  constraint.parallel_calls = !choice.flag("disable_parallel_tool_use").value_or(false);
}

Query read_query(const Fields& body) {
  static const Json kNeutral = json::parse_embedded(R"({"mcp_servers": [], "container": null})");
  reject_unless_neutral(body, kNeutral);
  Query query{.model = body.text("model").value_or(""), .options = read_sampling(body)};
  Options& options = query.options;
  options.max_tokens = read_token_limit(body, {"max_tokens"});
  options.stop_strings = read_stop_strings(body, "stop_sequences");
  read_tool_choice(body.object("tool_choice"), options);
  const Fields format = body.has("output_format") ? body.object("output_format")
                                                  : body.object("output_config").object("format");
  if (!format.raw().is_null()) options.constraint.json_schema = read_schema(format, "schema");
  chat::Conversation conversation = read_conversation(body);
  read_thinking(body, conversation, options);
  query.inputs.emplace_back(std::move(conversation));
  return query;
}

Parsed parse_messages(const Fields& body) {
  Query query = read_query(body);
  const bool stream = body.flag("stream").value_or(false);
  query.options.streams_calls = stream;
  return {std::move(query), make_printer(stream)};
}

http::Response count_tokens(const Query& query, const ModelTraits& model) {
  const std::size_t count = prompt_of(query.inputs[0], query.options, model).tokens.size();
  return json_response({{"input_tokens", count}});
}

// A message's index is not the client's, since results and the system prompt count too.
std::string name_of(Part part, std::size_t /*index*/) {
  return part == Part::kStopStrings ? "stop_sequences"
         : part == Part::kEffort    ? "output_config.effort"
                                    : usual_name_of(part);
}

std::string describe(const TooLong& excess) {
  return fmt::format("prompt is too long: {} {} > {} maximum", excess.amount, excess.unit,
                     excess.context);
}

}  // namespace

const Dialect kMessages{parse_messages, name_of, describe, refusal};
const Dialect kCountTokens{
    [](const Fields& body) { return Parsed{.query = read_query(body), .answer = count_tokens}; },
    name_of, describe, refusal};

}  // namespace diemux::api::anthropic
