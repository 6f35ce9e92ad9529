#pragma once

// Strings that know, for each byte, whether the template or the client wrote it.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::jinja {

enum class Origin : char { kTemplate, kClient };

// Offsets are in bytes. Growing past kMaxTextBytes throws.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) {
    append(bytes, origin);
  }

  const std::string& bytes() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  Origin origin(std::size_t offset) const { return static_cast<Origin>(origins_[offset]); }
  bool all_from_template(std::size_t offset, std::size_t size) const;

  void append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void append(const Text& other, std::size_t offset = 0, std::size_t size = std::string::npos);
  Text part(std::size_t offset, std::size_t size = std::string::npos) const;

 private:
  void check_room(std::size_t more) const;

  std::string bytes_;
  std::string origins_;
};

struct Character {
  char32_t code;
  std::size_t size;
};

// A byte that is not UTF-8 reads as U+FFFD.
Character character_at(std::string_view bytes, std::size_t offset);
std::string to_utf8(char32_t code);
// Where each character starts, then the size of the whole.
std::vector<std::uint32_t> character_offsets(std::string_view bytes);

// The rest follow Python's str.

enum class Side { kLeft, kRight, kBoth };
enum class Case { kLower, kUpper, kCapitalized, kTitle };

// These two strip white space if `characters` is null.
std::string_view strip(std::string_view bytes, Side side, const std::string* characters = nullptr);
Text strip(const Text& text, Side side, const std::string* characters = nullptr);

// Linear in time, unlike std::string::find.
std::size_t find(std::string_view bytes, std::string_view wanted, std::size_t from = 0);

// A negative limit is none.
std::vector<Text> split(const Text& text, std::string_view separator, std::int64_t limit);
std::vector<Text> split_from_right(const Text& text, std::string_view separator,
                                   std::int64_t limit);
std::vector<Text> split_at_spaces(const Text& text, std::int64_t limit);
std::vector<Text> split_lines(const Text& text);
Text replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t limit);
Text change_case(const Text& text, Case wanted);

}  // namespace diemux::jinja
