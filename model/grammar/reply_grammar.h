#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/grammar/grammar.h"
#include "model/grammar/rules.h"

namespace diemux::grammar {

// The replies that meet a request's constraint.
struct ReplyGrammar {
  Rules rules;
  chat::Reasoning reasoning = chat::Reasoning::kNone;
  chat::ThoughtTags thought;
  chat::CallSyntax call_syntax = chat::CallSyntax::kNone;
  bool allows_leading_space = false;

  std::optional<NodeId> answer;  // The reply may be this JSON.
  std::map<std::string, NodeId> tools;
  bool allows_prose = false;  // Around the calls, or without any.
  bool has_one_call = false;  // At most, and then it ends.
  // What begins a call in prose, each with the tool that it names, if it does.
  std::map<std::string, std::string, std::less<>> triggers;
};

// Null if every reply does. Throws as Compiler::matcher() does.
std::shared_ptr<const ReplyGrammar> describe_replies(const Constraint& constraint,
                                                     const chat::ReplyFormat& format);

}  // namespace diemux::grammar
