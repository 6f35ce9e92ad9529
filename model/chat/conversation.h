#pragma once

// A conversation, in no API's words.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "model/json/json.h"

namespace diemux::chat {

// Templates may read any key of a message, a call or a tool, and they print tools whole. So what a
// client sent beside the typed members is kept, and so is the order of it all.
struct Extra {
  std::string key;
  json::Shared value;  // A typed member with this key takes its place. Null if it only holds one.
};
// With none, a template sees the typed members in the usual order.
using Extras = std::vector<Extra>;

// Templates see a call or a tool as an object around one named "function".
struct FunctionExtras {
  Extras outer;
  Extras inner;
};

// A call that the model made earlier.
struct PastCall {
  std::optional<std::string> id;
  std::string name;
  json::Shared arguments;  // An object. None means an empty one.
  FunctionExtras extras;
};

enum class Role { kSystem, kDeveloper, kUser, kAssistant, kTool };
// As templates spell them.
inline constexpr std::array kRoleNames = {"system", "developer", "user", "assistant", "tool"};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::optional<std::string> reasoning;
  std::vector<PastCall> calls;
  std::optional<std::string> call_id;  // Of the call that a tool's result answers.
  Extras extras;
};

struct ToolOffer {
  std::string name;
  std::optional<std::string> description;
  json::Shared parameters;  // A JSON schema, as an object. None means no parameters.
  bool strict = false;      // The client wants arguments that are sure to match it.
  FunctionExtras extras;
};

enum class Effort { kNone, kMinimal, kLow, kMedium, kHigh, kExtraHigh, kMax };
inline constexpr std::array kEffortNames = {"none", "minimal", "low", "medium",
                                            "high", "xhigh",   "max"};

struct Conversation {
  std::vector<Message> messages;
  std::vector<ToolOffer> tools;
  // Each of these three wins over those after it.
  json::Shared variables;  // An object of further variables for the template.
  std::optional<bool> thinking;
  std::optional<Effort> effort;
  bool continues_last = false;  // The reply goes on from the last message's content.
};

}  // namespace diemux::chat
