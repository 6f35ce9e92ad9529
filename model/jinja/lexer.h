#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::jinja {

struct Lexeme {
  enum class Kind : std::uint8_t {
    kData,  // Outside the tags, with white space control applied.
    kName,
    kSymbol,  // An operator, a bracket, or one of {{ }} {% %}.
    kString,  // With its escapes resolved.
    kInteger,
    kFloat,
    kEnd,
  };

  Kind kind;
  std::string text;
  std::uint32_t line;
};

// With trim_blocks and lstrip_blocks on. The last lexeme is kEnd.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace diemux::jinja
