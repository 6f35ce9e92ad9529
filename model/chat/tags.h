#pragma once

// The tags of Qwen's two forms of call, in text that is still arriving.

#include <cstddef>
#include <string_view>

namespace diemux::chat {

struct Tag {
  enum class Kind {
    kText,    // No tag is here.
    kUnsure,  // More text will tell.
    kEnd,     // Of the reply.
    kOpensCall,
    kOpensFunction,
    kOpensParameter,
    kClosesCall,
    kClosesFunction,
    kClosesParameter,
  };

  Kind kind;
  std::size_t begin = 0;
  std::size_t end = 0;
  std::string_view name;  // Of a function or a parameter.

  bool is(Kind other) const { return kind == other; }
  bool is_close() const { return kind >= Kind::kClosesCall; }
};

Tag tag_at(std::string_view text, std::size_t at, bool has_ended);
// The same, after any white space.
Tag next_tag(std::string_view text, std::size_t from, bool has_ended);

}  // namespace diemux::chat
