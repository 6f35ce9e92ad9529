#pragma once

// What the readers of config.json share.

#include <cstdint>
#include <string>
#include <utility>

#include "model/convert/json.h"

namespace diemux::convert {

inline constexpr std::uint32_t kMaxCount = 1
                                           << 12;  // Of layers, heads or experts; or a head's size.
inline constexpr std::uint32_t kMaxWidth = 1 << 22;

// A language model's settings. Checkpoints leave out those that have transformers' defaults.
class Fields {
 public:
  Fields(Json given, Json defaults) : given_(std::move(given)), defaults_(std::move(defaults)) {}

  Json operator[](const std::string& key) const {
    return defaults_[key] ? given_[key].otherwise(defaults_[key]) : given_[key];
  }

 private:
  Json given_;
  Json defaults_;
};

inline std::uint32_t count_of(const Json& value) {
  return value.integer(1, kMaxCount);
}

inline std::uint32_t width_of(const Json& value) {
  return value.integer(1, kMaxWidth);
}

inline float positive(const Json& value) {
  if (!(value.number() > 1e-30 && value.number() < 1e30)) value.refuse("it should be above 0");
  return static_cast<float>(value.number());
}

// Refuses a setting that is there and is not the JSON value `only`.
inline void require_if_present(const Json& value, const std::string& only) {
  if (value && !value.equals(only)) value.refuse("only " + only + " is supported");
}

}  // namespace diemux::convert
