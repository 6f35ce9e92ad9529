#include "model/chat/chat_template.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "model/chat/markers.h"
#include "model/chat/template_values.h"
#include "model/chat/unfit.h"
#include "model/jinja/template.h"
#include "model/json/json.h"
#include "model/text/utf8.h"

namespace diemux::chat {
namespace {

using jinja::Text;
using jinja::Value;

// A template's abilities are found by rendering these, since its source can spell them in any way.
constexpr std::string_view kCallProbe = R"({
  "tools": [{"type": "function", "function": {"name": "probe", "description": "probe-tool",
    "parameters": {"type": "object", "properties": {"key": {"type": "string"}}}}}],
  "messages": [
    {"role": "user", "content": "a"},
    {"role": "assistant", "content": "", "tool_calls": [
      {"id": "probe0000", "type": "function", "function": {"name": "probe", "arguments": {"key": "b"}}}]},
    {"role": "tool", "tool_call_id": "probe0000", "content": "c"}]})";
constexpr std::string_view kLaterSystemProbe = R"({"messages": [
  {"role": "system", "content": "a"}, {"role": "user", "content": "b"},
  {"role": "system", "content": "probe-later"}, {"role": "user", "content": "c"}]})";

jinja::Template parse_template(const std::string& source) {
  if (text::find_invalid_utf8(source) != std::string::npos) {
    throw std::runtime_error("the chat template is not UTF-8");
  }
  try {
    return jinja::Template(source);
  } catch (const jinja::Error& error) {
    throw std::runtime_error(fmt::format("the chat template cannot be read: {}", error.what()));
  }
}

bool contains(std::string_view text, std::string_view wanted) {
  return text.find(wanted) != std::string_view::npos;
}

CallSyntax syntax_in_probe(std::string rendered) {
  std::erase_if(rendered, [](char c) { return c == ' ' || c == '\n'; });
  if (!contains(rendered, "probe-tool")) return CallSyntax::kNone;
  if (contains(rendered, "<tool_call><function=probe><parameter=key>b</parameter>")) {
    return CallSyntax::kQwenXml;
  }
  if (contains(rendered, R"(<tool_call>{"name":"probe","arguments":{"key":"b"}})")) {
    return CallSyntax::kQwenJson;
  }
  if (contains(rendered, R"(<|end_header_id|>{"name":"probe","parameters":{"key":"b"}})")) {
    return CallSyntax::kLlama3;
  }
  return CallSyntax::kNone;
}

bool template_ends_with(const Text& rendered, std::string_view marker) {
  const std::string_view trimmed = jinja::strip(rendered.bytes(), jinja::Side::kRight);
  return trimmed.ends_with(marker) &&
         rendered.all_from_template(trimmed.size() - marker.size(), marker.size());
}

// Text is tokenized afresh after each control token, so a prefix that ends with a turn has the same
// tokens whatever follows it.
std::vector<std::uint32_t> snapshot_positions(const std::vector<text::Token>& tokens,
                                              const text::Tokenizer& tokenizer,
                                              std::size_t turns_after_user) {
  std::vector<std::uint32_t> turn_ends;
  for (std::uint32_t position = 1; position + 1 < tokens.size(); ++position) {
    if (tokenizer.is_stop(tokens[position])) turn_ends.push_back(position + 1);
  }
  std::vector<std::uint32_t> positions;
  for (std::size_t index = 0; index < turn_ends.size(); ++index) {
    const std::size_t later_turns = turn_ends.size() - 1 - index;
    if (index == 0 ||                       // For a new conversation with this system prompt.
        later_turns == turns_after_user ||  // For when the reasoning of a tool loop is dropped.
        later_turns == 1 ||                 // For an edited last message.
        later_turns == 0) {                 // For the next turn, or another try at this one.
      positions.push_back(turn_ends[index]);
    }
  }
  return positions;
}

}  // namespace

class ChatTemplate::Impl {
 public:
  Impl(const std::string& source, const text::Tokenizer& tokenizer)
      : jinja(parse_template(source)), tokenizer_(tokenizer), reasons_(contains(source, "think>")) {
    abilities.call_syntax = syntax_in_probe(render_probe(kCallProbe));
    abilities.developer_role = contains(source, "'developer'") || contains(source, "\"developer\"");
    abilities.later_system_messages = contains(render_probe(kLaterSystemProbe), "probe-later");
    if (jinja.mentions_variable("reasoning_effort")) abilities.effort_levels = probe_levels();
  }

  Prompt prompt(const Conversation& conversation, std::size_t max_bytes) const {
    Prompt prompt;
    ReplyFormat& format = prompt.reply_format;
    jinja::Variables variables = standard_variables();
    const Value messages(message_values(conversation.messages, abilities));
    variables["messages"] = messages;
    const Value offered(tool_values(conversation.tools, abilities, format.tools));
    if (offered.is_true()) variables["tools"] = offered;
    add_client_variables(variable_values(conversation, abilities), variables);

    const Text rendered = render(std::move(variables), messages.items());
    if (rendered.size() > max_bytes) throw TooMuchText(rendered.size());
    prompt.tokens =
        tokenizer_.encode_prompt(rendered.bytes(), [&](std::size_t offset, std::size_t size) {
          return rendered.all_from_template(offset, size);
        });
    if (prompt.tokens.empty()) throw text::InputError("these messages make an empty prompt");
    prompt.snapshot_positions =
        snapshot_positions(prompt.tokens, tokenizer_, turns_after_last_user(messages.items()));
    format.reasoning = reasoning_after(rendered);
    if (conversation.effort == Effort::kNone && format.reasoning == Reasoning::kOpen &&
        !jinja.mentions_variable("enable_thinking")) {
      throw Unfit(Part::kEffort, "cannot be none: this model always reasons");
    }
    format.call_syntax = abilities.call_syntax;
    format.drop_leading_space = tokenizer_.adds_space_prefix();
    return prompt;
  }

  jinja::Template jinja;
  Abilities abilities;

 private:
  jinja::Variables standard_variables() const {
    const auto spelling = [this](std::optional<text::Token> token) {
      return token ? Value(Text(tokenizer_.spelling(*token))) : Value();
    };
    return {{"add_generation_prompt", Value(true)},
            {"bos_token", spelling(tokenizer_.bos())},
            {"eos_token", spelling(tokenizer_.eos())},
            {"tools", Value::none()}};
  }

  static void add_client_variables(const jinja::Dict& given, jinja::Variables& variables) {
    for (const auto& [name, value] : given) {
      if (!variables.emplace(name.text().bytes(), value).second) {
        throw Unfit(Part::kVariables, fmt::format("cannot set '{}'", name.text().bytes()));
      }
    }
    variables.emplace("documents", Value::none());
  }

  // A history that was compacted may have lost the user's first message, or all of them.
  Text render(jinja::Variables variables, const jinja::List& messages) const {
    const std::time_t now = std::time(nullptr);
    try {
      return jinja.render(variables, now);
    } catch (const jinja::Rejection&) {
      std::optional<jinja::List> mended = with_user_first(messages);
      if (!mended) throw;
      variables["messages"] = Value(std::move(*mended));
    }
    return jinja.render(std::move(variables), now);
  }

  std::vector<Effort> probe_levels() const {
    std::vector<Effort> all;
    std::vector<Effort> taken;
    for (const char* name : kEffortNames) {
      all.push_back(static_cast<Effort>(all.size()));
      const std::string probe = fmt::format(
          R"({{"messages": [{{"role": "user", "content": "a"}}], "reasoning_effort": "{}"}})",
          name);
      if (!render_probe(probe).empty()) taken.push_back(all.back());
    }
    return taken.empty() ? all : taken;
  }

  // Empty if the template refuses.
  std::string render_probe(std::string_view text) const {
    jinja::Variables variables = standard_variables();
    const Value probe = Value::from_json(json::parse_embedded(text), jinja::Origin::kClient);
    for (const auto& [name, value] : probe.entries()) variables[name.text().bytes()] = value;
    try {
      return jinja.render(std::move(variables), 0).bytes();
    } catch (const jinja::Error&) {
      return {};
    }
  }

  Reasoning reasoning_after(const Text& rendered) const {
    if (template_ends_with(rendered, kThinkOpen)) return Reasoning::kOpen;
    return reasons_ && !template_ends_with(rendered, kThinkClose) ? Reasoning::kOptional
                                                                  : Reasoning::kNone;
  }

  const text::Tokenizer& tokenizer_;
  bool reasons_;
};

ChatTemplate::ChatTemplate(const std::string& source, const text::Tokenizer& tokenizer)
    : impl_(std::make_unique<Impl>(source, tokenizer)) {}

ChatTemplate::~ChatTemplate() = default;

Prompt ChatTemplate::prompt(const Conversation& conversation, std::size_t max_bytes) const {
  try {
    return impl_->prompt(conversation, max_bytes);
  } catch (const jinja::Rejection& rejection) {
    throw text::InputError(
        fmt::format("the model's chat template refuses this request: {}", rejection.what()));
  } catch (const jinja::Error& error) {
    throw text::InputError(
        fmt::format("the model's chat template cannot render this request: {}", error.what()));
  }
}

CallSyntax ChatTemplate::call_syntax() const {
  return impl_->abilities.call_syntax;
}

}  // namespace diemux::chat
