#include "model/arch/keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "model/gguf/io.h"

namespace diemux::arch {

void refuse(const gguf::File& file, std::string_view reason) {
  throw gguf::Error(fmt::format("{}: {}", file.path(), reason));
}

Keys::Keys(const gguf::File& file)
    : file_(file), architecture_(file.metadata().get<std::string>("general.architecture")) {}

std::string Keys::full_name(std::string_view key) const {
  return fmt::format("{}.{}", architecture_, key);
}

bool Keys::has(std::string_view key) const {
  return file_.metadata().has(full_name(key));
}

std::uint32_t Keys::size(std::string_view key, std::uint32_t highest) const {
  file_.metadata().value(full_name(key));  // Throws if it is missing.
  return size_or(key, 0, highest);
}

std::uint32_t Keys::size_or(std::string_view key, std::uint32_t fallback,
                            std::uint32_t highest) const {
  return checked_size(key, get_or(key, fallback), highest);
}

bool Keys::is_list(std::string_view key) const {
  return has(key) && file_.metadata().value(full_name(key)).is_array;
}

template <typename T>
T Keys::entry_for(std::string_view key, std::uint32_t layer) const {
  const auto entries = file_.metadata().get<std::vector<T>>(full_name(key));
  if (layer >= entries.size()) {
    refuse(file_, fmt::format("{} has no entry for layer {}", full_name(key), layer));
  }
  return entries[layer];
}

std::uint32_t Keys::layers_size(std::string_view key, std::uint32_t layer) const {
  return is_list(key) ? layers_size_or(key, layer, 0) : size(key);
}

std::uint32_t Keys::layers_size_or(std::string_view key, std::uint32_t layer,
                                   std::uint32_t fallback) const {
  if (!is_list(key)) return size_or(key, fallback);
  return checked_size(key, entry_for<std::uint32_t>(key, layer), kMaxSize);
}

bool Keys::follows_pattern(std::string_view key, std::uint32_t layer, std::uint32_t period) const {
  return is_list(key) ? entry_for<bool>(key, layer) : (layer + 1) % size_or(key, period) != 0;
}

std::uint32_t Keys::checked_size(std::string_view key, std::uint32_t value,
                                 std::uint32_t highest) const {
  if (value == 0 || value > highest) {
    require(false, key, value, fmt::format("it must be from 1 to {}", highest));
  }
  return value;
}

float Keys::positive(std::string_view key) const {
  const auto value = file_.metadata().get<float>(full_name(key));
  require(std::isfinite(value) && value > 0, key, value, "it must be a number above 0");
  return value;
}

void Keys::require(bool holds, std::string_view key, double value, std::string_view rule) const {
  if (!holds) refuse(file_, fmt::format("{} is {:.10g}, but {}", full_name(key), value, rule));
}

void Keys::refuse_unsupported_settings(std::span<const std::string_view> followed) const {
  const auto is_followed = [&](std::string_view key) {
    return std::ranges::count(followed, key) > 0;
  };
  for (const char* key :
       {"rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor", "expert_weights_scale",
        "embedding_scale", "residual_scale", "logit_scale"}) {
    const float factor = get_or(key, 0.0F);
    require(factor == 0 || factor == 1 || is_followed(key), key, factor,
            "that setting is not supported");
  }
  for (const char* key :
       {"rope.scaling.yarn_log_multiplier", "attention.scale", "attention.clamp_kqv",
        "attention.max_alibi_bias", "attn_logit_softcapping", "final_logit_softcapping"}) {
    const float value = get_or(key, 0.0F);
    require(value == 0 || is_followed(key), key, value, "that setting is not supported");
  }
  // Any negative value stands for the usual 1.
  const float mix = get_or("rope.scaling.yarn_ext_factor", 1.0F);
  require(mix == 1 || mix < 0, "rope.scaling.yarn_ext_factor", mix,
          "that setting is not supported");
  const bool is_causal = get_or("attention.causal", !is_followed("attention.causal"));
  require(is_causal != is_followed("attention.causal"), "attention.causal", is_causal,
          "that setting is not supported");
}

}  // namespace diemux::arch
