#pragma once

// JSON from and for clients.

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace diemux::api {

using Json = nlohmann::ordered_json;

inline constexpr std::size_t kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxJsonKeys = 4096;  // Of one object.
inline constexpr std::size_t kWideJsonKeys = 256;  // An object with more is wide.
inline constexpr std::size_t kMaxWideJsonObjects = 16;
inline constexpr std::size_t kMaxJsonValues = 2'000'000;

// Throws Error unless the body is one JSON object within those limits.
Json parse_body(std::string_view body);
// Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& value);
// A client's text, quoted and cut short, for a message or a log.
std::string excerpt(std::string_view text);

// The fields of an object in a request. One that is null counts as absent. A wrong type or value
// throws Error, naming the field.
class Fields {
 public:
  explicit Fields(const Json& object, std::string prefix = "");

  const Json& raw() const { return *object_; }
  bool has(const std::string& name) const;
  // Null if absent.
  const Json& operator[](const std::string& name) const;

  std::optional<bool> flag(const std::string& name) const;
  std::optional<std::string> text(const std::string& name) const;
  std::optional<float> number(const std::string& name, double least, double most) const;
  std::optional<std::int64_t> integer(const std::string& name, std::int64_t least,
                                      std::int64_t most) const;
  // Has no fields if absent.
  Fields object(const std::string& name) const;

  [[noreturn]] void reject(const std::string& name, const std::string& problem) const;

 private:
  const Json* object_;
  std::string prefix_;
};

}  // namespace diemux::api
