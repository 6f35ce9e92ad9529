#include "model/chat/chat_template.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "model/chat/harmony_history.h"
#include "model/chat/markers.h"
#include "model/chat/snapshots.h"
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
// ID and REASONING stand for what varies.
constexpr std::string_view kCallProbe = R"({
  "tools": [{"type": "function", "function": {"name": "probe", "description": "probe-tool",
    "parameters": {"type": "object", "properties": {"key": {"type": "string"}}}}}],
  "messages": [
    {"role": "user", "content": "a"},
    {"role": "assistant", REASONING, "tool_calls": [
      {"id": "ID", "type": "function", "function": {"name": "probe", "arguments": {"key": "b"}}}]},
    {"role": "tool", "tool_call_id": "ID", "content": "c"}]})";
constexpr std::string_view kLaterRoleProbe = R"({"messages": [
  {"role": "system", "content": "a"}, {"role": "user", "content": "b"},
  {"role": "assistant", "content": "b"},
  {"role": "ROLE", "content": "probe-later"}, {"role": "user", "content": "c"}]})";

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

std::string filled(std::string_view probe, std::string_view blank, std::string_view text) {
  return jinja::replace(Text(probe), blank, Text(text), -1).bytes();
}

std::string call_probe(std::string_view reasoning = R"("content": "")",
                       std::string_view id = "probe0000") {
  return filled(filled(kCallProbe, "REASONING", reasoning), "ID", id);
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
  if (contains(rendered,
               "<tool_call>probe<arg_key>key</arg_key><arg_value>b</arg_value></tool_call>")) {
    return CallSyntax::kGlm;
  }
  if (contains(rendered, R"(<|tool_call>call:probe{key:<|"|>b<|"|>}<tool_call|>)")) {
    return CallSyntax::kGemma;
  }
  if (contains(rendered, "[TOOL_CALLS]probe[") && contains(rendered, R"([ARGS]{"key":"b"})")) {
    return CallSyntax::kMistral;
  }
  if (contains(rendered, "to=functions.probe<|") &&
      contains(rendered, R"(<|message|>{"key":"b"}<|call|>)")) {
    return CallSyntax::kHarmony;
  }
  return CallSyntax::kNone;
}

// A form's marks have to be control tokens.
bool has_tokens_for(CallSyntax syntax, const text::Tokenizer& tokenizer) {
  const auto has = [&tokenizer](std::initializer_list<std::string_view> marks) {
    return std::ranges::all_of(marks, [&](std::string_view mark) {
      return tokenizer.find_control(spelling_of(mark)).has_value();
    });
  };
  if (syntax == CallSyntax::kGemma) return has({kGemmaCallOpen, kGemmaCallClose, kGemmaQuote});
  if (syntax == CallSyntax::kMistral) return has({kMistralCall, kMistralArguments});
  return syntax != CallSyntax::kHarmony ||
         has({kHarmonyStart, kHarmonyChannel, kHarmonyMessage, kHarmonyEnd});
}

// None if the model does not reason.
std::optional<ThoughtTags> thought_tags(std::string_view source, CallSyntax syntax) {
  if (syntax == CallSyntax::kHarmony) return kHarmonyThought;
  if (contains(source, spelling_of(kGemmaThoughtClose))) return kGemmaThought;
  if (contains(source, "think>")) return ThoughtTags();
  return contains(source, kMistralThought.open) ? std::optional(kMistralThought) : std::nullopt;
}

bool template_ends_with(const Text& rendered, std::string_view marker) {
  const std::string_view trimmed = jinja::strip(rendered.bytes(), jinja::Side::kRight);
  return trimmed.ends_with(marker) &&
         rendered.all_from_template(trimmed.size() - marker.size(), marker.size());
}

bool involves_tools(const Conversation& conversation) {
  return !conversation.tools.empty() ||
         std::ranges::any_of(conversation.messages, [](const Message& message) {
           return message.role == Role::kTool || !message.calls.empty();
         });
}

}  // namespace

class ChatTemplate::Impl {
 public:
  Impl(const std::string& source, const text::Tokenizer& tokenizer)
      : jinja(parse_template(source)), tokenizer_(tokenizer) {
    const CallSyntax syntax = syntax_in_probe(render_probe(call_probe()));
    if (has_tokens_for(syntax, tokenizer)) abilities.call_syntax = syntax;
    thought_ = thought_tags(source, abilities.call_syntax);
    abilities.later_system_messages = shows_later("system");
    abilities.developer_role =
        (contains(source, "'developer'") || contains(source, "\"developer\"")) &&
        (abilities.later_system_messages || shows_later("developer"));
    if (abilities.call_syntax != CallSyntax::kNone) probe_history();
    if (jinja.mentions_variable("reasoning_effort")) abilities.effort_levels = probe_levels();
  }

  Prompt prompt(const Conversation& conversation, std::size_t max_bytes) const {
    Prompt prompt;
    ReplyFormat& format = prompt.reply_format;
    jinja::Variables variables = standard_variables();
    const Value messages = values_of(conversation.messages);
    variables["messages"] = messages;
    const Value offered(
        is_harmony() ? tool_values(harmony_tools(conversation.tools), abilities, format.tools)
                     : tool_values(conversation.tools, abilities, format.tools));
    if (offered.is_true()) variables["tools"] = offered;
    add_client_variables(variable_values(conversation, abilities), variables);

    const Text rendered = conversation.continues_last
                              ? render_open_ended(std::move(variables), conversation.messages)
                              : render(std::move(variables), messages.items());
    if (rendered.size() > max_bytes) throw TooMuchText(rendered.size());
    prompt.tokens =
        tokenizer_.encode_prompt(rendered.bytes(), [&](std::size_t offset, std::size_t size) {
          return rendered.all_from_template(offset, size);
        });
    if (prompt.tokens.empty()) throw text::InputError("these messages make an empty prompt");
    prompt.snapshot_positions =
        snapshot_positions(prompt.tokens, tokenizer_, turns_after_last_user(messages.items()));
    format.reasoning = reasoning_after(rendered);
    if (conversation.effort == Effort::kNone &&
        (format.reasoning == Reasoning::kOpen || is_harmony()) &&
        !jinja.mentions_variable("enable_thinking")) {
      throw Unfit(Part::kEffort, "cannot be none: this model always reasons");
    }
    format.call_syntax = abilities.call_syntax;
    format.thought = thought_.value_or(ThoughtTags());
    format.drop_leading_space = tokenizer_.adds_space_prefix() && !conversation.continues_last;
    if (conversation.continues_last) format.reasoning = Reasoning::kNone;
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

  // A history that was compacted may have lost the user's first message, or all of them. And agents
  // do not keep to turns.
  Text render(jinja::Variables variables, const jinja::List& messages) const {
    const std::time_t now = std::time(nullptr);
    try {
      return jinja.render(variables, now);
    } catch (const jinja::Rejection&) {
    }
    const std::optional<jinja::List> mended = with_user_first(messages);
    try {
      if (mended) {
        variables["messages"] = Value(*mended);
        return jinja.render(variables, now);
      }
    } catch (const jinja::Rejection&) {
    }
    variables["messages"] = Value(in_turns(mended.value_or(messages)));
    return jinja.render(std::move(variables), now);
  }

  // Up to the end of the last message's content. A mark keeps the template from trimming that.
  Text render_open_ended(jinja::Variables variables, std::vector<Message> messages) const {
    constexpr std::string_view kMark = "probe-end";
    messages.back().content += kMark;
    const Value values = values_of(messages);
    variables["messages"] = values;
    variables["add_generation_prompt"] = Value(false);
    const Text whole = render(std::move(variables), values.items());
    const std::size_t end = whole.bytes().rfind(kMark);
    if (end == std::string::npos) {
      throw Unfit(Part::kMessages, "cannot be continued: the template leaves the last one out");
    }
    Text open;
    open.append(whole, 0, end);
    return open;
  }

  Value values_of(std::span<const Message> messages) const {
    return Value(is_harmony() ? message_values(harmony_messages(messages), abilities)
                              : message_values(messages, abilities));
  }

  bool is_harmony() const { return abilities.call_syntax == CallSyntax::kHarmony; }

  bool shows_later(std::string_view role) const {
    return contains(render_probe(filled(kLaterRoleProbe, "ROLE", role)), "probe-later");
  }

  void probe_history() {
    abilities.short_call_ids = render_probe(call_probe(R"("content": "")", "a-longer-id")).empty();
    for (const std::string_view key : {"reasoning_content", "thinking", "reasoning"}) {
      const std::string members = fmt::format(R"("content": "", "{}": "probe-thought")", key);
      if (!contains(render_probe(call_probe(members)), "probe-thought")) continue;
      abilities.reasoning_key = key;
      return;
    }
    const char* parts = R"("content": [{"type": "thinking", "thinking": "probe-thought"}])";
    if (contains(render_probe(call_probe(parts)), "[THINK]probe-thought")) {
      abilities.reasoning_key = "";
    }
  }

  std::vector<Effort> probe_levels() const {
    // Its template takes any word, but the model knows these.
    if (is_harmony()) return {Effort::kLow, Effort::kMedium, Effort::kHigh};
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
    if (!thought_) return Reasoning::kNone;
    const std::string open = fmt::format("{}{}", spelling_of(thought_->open), thought_->label);
    if (template_ends_with(rendered, open)) return Reasoning::kOpen;
    return template_ends_with(rendered, spelling_of(thought_->close)) ? Reasoning::kNone
                                                                      : Reasoning::kOptional;
  }

  const text::Tokenizer& tokenizer_;
  std::optional<ThoughtTags> thought_;
};

ChatTemplate::ChatTemplate(const std::string& source, const text::Tokenizer& tokenizer,
                           const std::string& tool_use_source)
    : impl_(std::make_unique<Impl>(source, tokenizer)) {
  if (tool_use_source.empty()) return;
  try {
    auto for_tools = std::make_unique<const Impl>(tool_use_source, tokenizer);
    if (for_tools->abilities.call_syntax != CallSyntax::kNone) for_tools_ = std::move(for_tools);
  } catch (const std::runtime_error&) {
    // The model can chat all the same.
  }
}

ChatTemplate::~ChatTemplate() = default;

Prompt ChatTemplate::prompt(const Conversation& conversation, std::size_t max_bytes) const {
  try {
    const Impl& chosen = for_tools_ && involves_tools(conversation) ? *for_tools_ : *impl_;
    return chosen.prompt(conversation, max_bytes);
  } catch (const jinja::Rejection& rejection) {
    throw text::InputError(
        fmt::format("the model's chat template refuses this request: {}", rejection.what()));
  } catch (const jinja::Error& error) {
    throw text::InputError(
        fmt::format("the model's chat template cannot render this request: {}", error.what()));
  }
}

CallSyntax ChatTemplate::call_syntax() const {
  return (for_tools_ ? for_tools_ : impl_)->abilities.call_syntax;
}

}  // namespace diemux::chat
