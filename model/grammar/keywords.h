#pragma once

// What one object of a JSON schema says, apart from what its subschemas do.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/grammar/number_rule.h"
#include "model/grammar/pattern.h"
#include "model/json/json.h"

namespace diemux::grammar {

enum class Rigor {
  kExact,       // Refuse a schema that cannot be enforced in full.
  kBestEffort,  // Enforce the part that can be.
};

// The kinds of value. The last is no type of JSON's, but one of the shapes that a value can have.
enum class Type : std::uint8_t { kNull, kTrue, kFalse, kNumber, kString, kArray, kObject, kOneOf };

constexpr unsigned bit_of(Type type) {
  return 1U << static_cast<unsigned>(type);
}

struct Counts {
  std::uint32_t least = 0;
  std::uint32_t most = kUnbounded;

  void narrow(Counts other) {
    least = std::max(least, other.least);
    most = std::min(most, other.most);
  }
};

inline constexpr std::size_t kMaxKeyPatterns = 32;  // Of one object. A set of them is a word.

// A null subschema allows everything.
struct Keywords {
  using Schema = const json::Value*;

  unsigned types = ~0U;
  std::vector<Schema> all_of;               // With the target of $ref.
  std::vector<std::vector<Schema>> any_of;  // Each list must have a match. An enum makes one.
  std::vector<Schema> one_of;

  NumberTerms number;

  Counts length;
  SharedPattern format;
  const std::string* pattern = nullptr;                // It can be enforced.
  std::optional<std::vector<std::u32string>> strings;  // Sorted. Those of an enum.

  Counts item_count;
  std::vector<Schema> first_items;
  Schema other_items = nullptr;
  Schema unevaluated_items = nullptr;

  Counts property_count;
  std::map<std::u32string, Schema> properties;
  std::vector<std::pair<SharedPattern, Schema>> pattern_properties;
  Schema other_properties = nullptr;
  Schema unevaluated_properties = nullptr;
  Schema property_names = nullptr;
  std::vector<std::u32string> required;
};

// Reads the objects of one schema, each once. Throws Unenforceable.
class KeywordReader {
 public:
  // The root must outlive this.
  KeywordReader(const json::Value& root, Rigor rigor, Allowance& allowance);
  ~KeywordReader();

  const Keywords& read(const json::Value& schema);
  // A text must match them all.
  const std::vector<SharedPattern>& patterns_of(const std::string& source, Judges judges);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace diemux::grammar
