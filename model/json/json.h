#pragma once

// Reads JSON that nobody vouches for, within limits and the thread's work::Budget.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace diemux::json {

// Keeps the order of keys, which templates and grammars can see.
using Value = nlohmann::ordered_json;
// Holds one without the library's header, which is slow to compile. Null stands for none.
using Shared = std::shared_ptr<const Value>;

struct Limits {
  std::size_t depth;              // Copying, comparing and printing a tree recurse.
  std::size_t values = SIZE_MAX;  // One of two bytes takes dozens in memory.
  std::size_t keys = SIZE_MAX;    // Of one object. A Value compares each with all before it.
  std::size_t wide_objects = SIZE_MAX;
};

inline constexpr std::size_t kWideKeys = 256;  // An object with more is wide.

inline constexpr Limits kRequestLimits{
    .depth = 64, .values = 2'000'000, .keys = 4096, .wide_objects = 16};
// For JSON inside other text: a schema, or the arguments of a call.
inline constexpr Limits kEmbeddedLimits{
    .depth = 100, .values = 2'000'000, .keys = 4096, .wide_objects = 16};
// For a checkpoint's files and the hub's listings.
inline constexpr Limits kFileLimits{.depth = 64, .values = 8'000'000};

// The message goes after a subject, as in "the body has over 64 levels of nesting".
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws Error unless the text is JSON within the limits. Builds no tree.
void check(std::string_view text, const Limits& limits);

// The same, and builds the tree.
Value parse(std::string_view text, const Limits& limits);

// For numbers with a point or an exponent. Text that is only passed on need not round them.
enum class Fractions { kAsDoubles, kAsWritten };

// The result is_discarded() unless the text is JSON within kEmbeddedLimits.
Value parse_embedded(std::string_view text, Fractions fractions = Fractions::kAsDoubles);

// An integer beyond 64 bits keeps its digits, as a fraction may, in a value of the binary type,
// which JSON text cannot give otherwise. Only to_text() prints it as it came.
bool is_spelled_number(const Value& value);

// Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Value& value);

Shared share(Value value);

}  // namespace diemux::json
