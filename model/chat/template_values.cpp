#include "model/chat/template_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "model/chat/markers.h"
#include "model/chat/unfit.h"
#include "model/jinja/print.h"
#include "model/work/budget.h"

namespace diemux::chat {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

constexpr std::size_t kMaxToolNameBytes = 256;

Value own_string(std::string_view text) {
  return Value(Text(text));
}

// These two give an undefined value for none.
Value client_string(const std::optional<std::string>& text) {
  return text ? Value(Text(*text, Origin::kClient)) : Value();
}
Value client_json(const json::Shared& value) {
  return value ? Value::from_json(*value, Origin::kClient) : Value();
}

using Members = std::initializer_list<std::pair<std::string_view, Value>>;

// Each defined member takes the place that is held for it, or comes last.
Value object_of(const Extras& extras, Members members) {
  Dict entries;
  for (const Extra& extra : extras) {
    entries.emplace_back(Text(extra.key, Origin::kClient), client_json(extra.value));
  }
  for (const auto& [key, value] : members) {
    if (value.is_defined()) jinja::set_entry(entries, own_string(key), value);
  }
  std::erase_if(entries, [](const auto& entry) { return !entry.second.is_defined(); });
  return Value(std::move(entries));
}

Value function_of(const FunctionExtras& extras, const Value& id, Members members) {
  return object_of(extras.outer, {{"id", id},
                                  {"type", extras.outer.empty() ? own_string("function") : Value()},
                                  {"function", object_of(extras.inner, members)}});
}

void require_tool_support(const Abilities& abilities, Part part, std::size_t index = 0) {
  if (abilities.call_syntax != CallSyntax::kNone) return;
  throw Unfit(part,
              "cannot be used: this model's chat template has no tool calls in a supported form "
              "(Qwen XML, Qwen JSON, Llama 3, GLM, Gemma 4, Mistral or Harmony)",
              index);
}

Value call_id(const std::optional<std::string>& id, const Abilities& abilities) {
  if (!abilities.short_call_ids || (id && id->size() == 9)) return client_string(id);
  return own_string(fmt::format("{:09x}", std::hash<std::string>()(id.value_or(""))).substr(0, 9));
}

Value content_of(const Message& message, Text content, const Abilities& abilities) {
  if (!abilities.reasoning_key.empty() || message.role != Role::kAssistant ||
      message.reasoning.value_or("").empty()) {
    return Value(std::move(content));
  }
  return Value(List{
      object_of({},
                {{"type", own_string("thinking")}, {"thinking", client_string(message.reasoning)}}),
      object_of({}, {{"type", own_string("text")}, {"text", Value(std::move(content))}})});
}

// Undefined for none, since some templates only ask whether the key is there.
Value calls_of(const Message& message, const Abilities& abilities) {
  List calls;
  for (const PastCall& call : message.calls) {
    calls.push_back(
        function_of(call.extras, call_id(call.id, abilities),
                    {{"name", client_string(call.name)},
                     {"arguments", call.arguments ? client_json(call.arguments) : Value(Dict())}}));
  }
  return calls.empty() ? Value() : Value(std::move(calls));
}

std::string_view role_of(const Value& message) {
  return jinja::find_entry(message.entries(), "role")->text().bytes();
}

Value plain_message(std::string_view role, std::string_view content) {
  return object_of({}, {{"role", own_string(role)}, {"content", own_string(content)}});
}

const Value& content_in(const Value& message) {
  return *jinja::find_entry(message.entries(), "content");
}

// Of messages whose contents are strings.
Value joined(std::span<const Value> messages) {
  Text content = content_in(messages[0]).text();
  for (const Value& message : messages.subspan(1)) {
    content.append("\n\n");
    content.append(content_in(message).text());
  }
  Dict entries = messages[0].entries();
  jinja::set_entry(entries, own_string("content"), Value(std::move(content)));
  return Value(std::move(entries));
}

void check_tool_name(const std::string& name, CallSyntax syntax, std::size_t index) {
  const bool is_bare = has_marks(syntax) || syntax == CallSyntax::kGlm;
  if (is_bare && name.find_first_of(" {") != std::string::npos) {
    throw Unfit(Part::kToolName, "cannot hold a space or { in this model's form of call", index);
  }
  const bool breaks_syntax = std::any_of(name.begin(), name.end(), [](unsigned char c) {
    return c < ' ' || c == '<' || c == '>' || c == '"' || c == '\\';
  });
  if (!name.empty() && name.size() <= kMaxToolNameBytes && !breaks_syntax) return;
  throw Unfit(
      Part::kToolName,
      fmt::format(R"(must be 1 to {} bytes, without < > " \ or control codes)", kMaxToolNameBytes),
      index);
}

// Of two that are as near, the higher. A word that is no level of ours stays as it is.
Value nearest_level(const Value& wanted, const Abilities& abilities) {
  if (!wanted.is(Value::Kind::kString)) return wanted;
  const auto found = std::ranges::find(kEffortNames, wanted.text().bytes());
  const auto distance = [index = found - kEffortNames.begin()](Effort level) {
    return std::pair(std::abs(static_cast<int>(level) - index), -static_cast<int>(level));
  };
  if (found == kEffortNames.end() || abilities.effort_levels.empty()) return wanted;
  const Effort nearest = std::ranges::min(abilities.effort_levels, {}, distance);
  return client_string(kEffortNames.at(static_cast<std::size_t>(nearest)));
}

}  // namespace

List message_values(std::span<const Message> messages, const Abilities& abilities) {
  if (messages.empty()) throw Unfit(Part::kMessages, "must not be empty");
  const auto role_at = [&](std::size_t index) {
    const Role role = messages[index].role;
    return role == Role::kDeveloper && !abilities.developer_role ? Role::kSystem : role;
  };
  List result;
  for (std::size_t index = 0; index < messages.size(); ++index) {
    work::check();
    Role role = role_at(index);
    Text content(messages[index].content, Origin::kClient);
    if (role == Role::kSystem && !abilities.later_system_messages) {
      // There is one place for instructions, at the start. Any later ones are the user's.
      if (!result.empty()) role = Role::kUser;
      while (result.empty() && index + 1 < messages.size() && role_at(index + 1) == Role::kSystem) {
        content.append("\n\n");
        content.append(Text(messages[++index].content, Origin::kClient));
      }
    }
    const Message& message = messages[index];
    if (role == Role::kTool) require_tool_support(abilities, Part::kResult, index);
    if (!message.calls.empty()) require_tool_support(abilities, Part::kCalls, index);
    // Some templates build control tokens from the role, so its name is not the client's text.
    result.push_back(
        object_of(message.extras,
                  {{"role", own_string(kRoleNames.at(static_cast<std::size_t>(role)))},
                   {"content", content_of(message, std::move(content), abilities)},
                   {abilities.reasoning_key,
                    abilities.reasoning_key.empty() ? Value() : client_string(message.reasoning)},
                   {"tool_calls", calls_of(message, abilities)},
                   {"tool_call_id", role == Role::kTool ? call_id(message.call_id, abilities)
                                                        : client_string(message.call_id)}}));
  }
  return result;
}

std::optional<List> with_user_first(List messages) {
  const auto first = std::ranges::find_if(messages, [](const Value& message) {
    return role_of(message) != "system" && role_of(message) != "developer";
  });
  // Qwen's templates do not count a user's message that only carries a tool's result.
  if (first != messages.end() && role_of(*first) == "user" &&
      !content_in(*first).text().bytes().starts_with("<tool_response>")) {
    return std::nullopt;
  }
  messages.insert(first, plain_message("user", ""));
  return messages;
}

List in_turns(const List& messages) {
  List result;
  bool is_users_turn = true;
  for (auto next = messages.begin(); next != messages.end();) {
    work::check();
    const auto end = std::find_if(next, messages.end(),
                                  [](const Value& message) { return role_of(message) != "user"; });
    if (end != next) {
      // The user has broken into a tool loop. Mistral takes no empty answer.
      if (!is_users_turn) result.push_back(plain_message("assistant", "OK."));
      result.push_back(joined({next, end}));
      is_users_turn = false;
      next = end;
      continue;
    }
    if (role_of(*next) == "assistant") {
      if (is_users_turn) result.push_back(plain_message("user", ""));
      is_users_turn = jinja::find_entry(next->entries(), "tool_calls") == nullptr;
    }
    result.push_back(*next++);
  }
  return result;
}

List tool_values(std::span<const ToolOffer> tools, const Abilities& abilities,
                 std::vector<Tool>& described) {
  if (!tools.empty()) require_tool_support(abilities, Part::kTools);
  List result;
  std::set<std::string_view> names;
  for (const ToolOffer& tool : tools) {
    work::check();
    check_tool_name(tool.name, abilities.call_syntax, result.size());
    if (!names.insert(tool.name).second) {
      throw Unfit(Part::kToolName, "repeats an earlier tool's name", result.size());
    }
    const Value schema = client_json(tool.parameters);
    described.push_back({tool.name,
                         schema.is_true() ? jinja::to_json(schema, {}).bytes()
                                          : R"({"type": "object", "properties": {}})",
                         tool.strict});
    result.push_back(function_of(tool.extras, Value(),
                                 {{"name", client_string(tool.name)},
                                  {"description", client_string(tool.description)},
                                  {"parameters", schema}}));
  }
  return result;
}

Dict variable_values(const Conversation& conversation, const Abilities& abilities) {
  Dict variables = conversation.variables ? client_json(conversation.variables).entries() : Dict();
  const auto suggest = [&variables](std::string_view name, const Value& value) {
    if (jinja::find_entry(variables, name) == nullptr) variables.emplace_back(Text(name), value);
  };
  if (conversation.thinking) suggest("enable_thinking", Value(*conversation.thinking));
  if (const std::optional<Effort> effort = conversation.effort) {
    const char* level = kEffortNames.at(static_cast<std::size_t>(*effort));
    if (!abilities.effort_levels.empty()) suggest("reasoning_effort", client_string(level));
    suggest("enable_thinking", Value(*effort > Effort::kMinimal));
  }
  std::erase_if(variables, [](const auto& entry) { return entry.second.is_missing(); });
  for (auto& [name, value] : variables) {
    if (name.text().bytes() == "reasoning_effort") value = nearest_level(value, abilities);
  }
  return variables;
}

std::size_t turns_after_last_user(const List& messages) {
  std::size_t turns = 0;
  std::string_view previous;
  for (const Value& message : messages) {
    const std::string_view role = role_of(message);
    turns = role == "user" ? 0 : turns + (role != "tool" || previous != "tool");
    previous = role;
  }
  return turns;
}

}  // namespace diemux::chat
