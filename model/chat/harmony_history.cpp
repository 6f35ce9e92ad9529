#include "model/chat/harmony_history.h"

#include <algorithm>
#include <list>
#include <nlohmann/json.hpp>

#include "model/work/budget.h"

namespace diemux::chat {
namespace {

// Ids may be missing, and then the order tells.
void add_calls(Message message, std::list<Message> results, std::vector<Message>& out) {
  if (!message.content.empty() && !message.reasoning.value_or("").empty()) {
    *message.reasoning += "\n\n" + std::exchange(message.content, {});
  }
  for (PastCall& call : std::exchange(message.calls, {})) {
    const auto result = std::ranges::find_if(results, [&call](const Message& candidate) {
      work::check();
      return !call.id || !candidate.call_id || candidate.call_id == call.id;
    });
    message.calls.push_back(std::move(call));
    out.push_back(std::exchange(message, {.role = Role::kAssistant}));
    if (result == results.end()) continue;
    out.push_back(std::move(*result));
    results.erase(result);
  }
  std::ranges::move(results, std::back_inserter(out));
}

json::Shared with_spelled_defaults(const json::Shared& parameters) {
  if (!parameters || !parameters->contains("properties")) return parameters;
  json::Value schema = *parameters;
  for (json::Value& property : schema["properties"]) {
    const bool is_choice = property.contains("enum") || property.contains("oneOf");
    if (is_choice && property.contains("default") && !property["default"].is_string()) {
      property["default"] = json::to_text(property["default"]);
    }
  }
  return json::share(std::move(schema));
}

}  // namespace

std::vector<Message> harmony_messages(std::span<const Message> messages) {
  std::vector<Message> out;
  for (auto next = messages.begin(); next != messages.end();) {
    const Message& message = *next++;
    if (message.calls.empty()) {
      out.push_back(message);
      continue;
    }
    const auto end = std::find_if(next, messages.end(),
                                  [](const Message& later) { return later.role != Role::kTool; });
    add_calls(message, {next, end}, out);
    next = end;
  }
  return out;
}

std::vector<ToolOffer> harmony_tools(std::span<const ToolOffer> tools) {
  std::vector<ToolOffer> out(tools.begin(), tools.end());
  for (ToolOffer& tool : out) {
    work::check();
    tool.description = tool.description.value_or("");
    tool.parameters = with_spelled_defaults(tool.parameters);
  }
  return out;
}

}  // namespace diemux::chat
