#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "model/gguf/file.h"

namespace diemux::arch {

// Throws gguf::Error, naming the file.
[[noreturn]] void refuse(const gguf::File& file, std::string_view reason);

// The keys under a file's architecture: "block_count" reads "llama.block_count".
class Keys {
 public:
  static constexpr std::uint32_t kMaxSize = 1 << 20;

  explicit Keys(const gguf::File& file);

  const gguf::File& file() const { return file_; }
  const std::string& architecture() const { return architecture_; }
  std::string full_name(std::string_view key) const;
  bool has(std::string_view key) const;

  template <typename T>
  T get_or(std::string_view key, T fallback) const {
    return file_.metadata().get_or<T>(full_name(key), std::move(fallback));
  }
  // From 1 to `highest`.
  std::uint32_t size(std::string_view key, std::uint32_t highest = kMaxSize) const;
  std::uint32_t size_or(std::string_view key, std::uint32_t fallback,
                        std::uint32_t highest = kMaxSize) const;
  // The key may also have an entry for each layer.
  std::uint32_t layers_size(std::string_view key, std::uint32_t layer) const;
  std::uint32_t layers_size_or(std::string_view key, std::uint32_t layer,
                               std::uint32_t fallback) const;
  // Finite and above 0.
  float positive(std::string_view key) const;
  // Whether the layer is of the usual kind. The key has a flag for each layer, or else a period
  // whose last layer is of the other kind.
  bool follows_pattern(std::string_view key, std::uint32_t layer, std::uint32_t period) const;

  // Throws "KEY is VALUE, but RULE" unless the rule holds.
  void require(bool holds, std::string_view key, double value, std::string_view rule) const;

  // Throws for a setting that would change the result, unless it is among those `followed`.
  void refuse_unsupported_settings(std::span<const std::string_view> followed) const;

 private:
  std::uint32_t checked_size(std::string_view key, std::uint32_t value,
                             std::uint32_t highest) const;
  bool is_list(std::string_view key) const;
  template <typename T>
  T entry_for(std::string_view key, std::uint32_t layer) const;

  const gguf::File& file_;
  std::string architecture_;
};

}  // namespace diemux::arch
