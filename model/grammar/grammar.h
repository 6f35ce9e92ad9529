#pragma once

// Token masks that keep a reply to a JSON schema or to tool calls.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "model/chat/reply_format.h"
#include "model/text/tokenizer.h"

namespace diemux::grammar {

// What a request demands of its reply. To forbid calls, clear the format's tools instead.
struct Constraint {
  // The content is JSON that matches this. For any object, kAnyObject.
  std::optional<std::string> json_schema;
  bool require_call = false;
  std::string only_tool;  // If not empty, the reply is one call of this tool.
  bool parallel_calls = true;
};

inline constexpr const char* kAnyObject = R"({"type": "object"})";

inline constexpr std::uint32_t kMaxRollBack = 128;

// Follows one reply, on one thread at a time. It may outlive its compiler. Filling and accepting
// heed the thread's work::Budget, and throw text::InputError if they need too much memory.
class Matcher {
 public:
  virtual ~Matcher() = default;

  // Sets bit t % 32 of word t / 32 if token t may come next, and clears every other bit. The mask
  // may be longer than the vocabulary. Stop tokens are allowed only where the reply may end.
  virtual void fill_mask(std::span<std::uint32_t> mask) = 0;
  // Advances past a token. Throws std::runtime_error, and changes nothing, if the mask did not
  // allow it. After a stop token, only roll_back() may be called.
  virtual void accept(text::Token token) = 0;
  // Forgets the last tokens, as far back as kMaxRollBack from the furthest. Throws
  // std::runtime_error, and changes nothing, for more.
  virtual void roll_back(std::uint32_t tokens) = 0;
  // For the format of the reply's parser, which may be on another thread.
  virtual chat::Enforcement enforcement() const = 0;
};

// One per model. Any number of threads may share it.
class Compiler {
 public:
  // The tokenizer must outlive this. The vocabulary is indexed on first use, not here.
  explicit Compiler(const text::Tokenizer& tokenizer);
  ~Compiler();

  // Null if the reply is free. Reasoning always is. Heeds the thread's work::Budget. Throws
  // text::InputError for a schema that cannot be enforced, and chat::Unfit for an unknown tool.
  std::unique_ptr<Matcher> matcher(const Constraint& constraint,
                                   const chat::ReplyFormat& format) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace diemux::grammar
