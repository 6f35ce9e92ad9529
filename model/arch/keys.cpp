#include "model/arch/keys.h"

#include <fmt/core.h>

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

std::uint32_t Keys::layers_size_or(std::string_view key, std::uint32_t layer,
                                   std::uint32_t fallback) const {
  if (!has(key) || !file_.metadata().value(full_name(key)).is_array) return size_or(key, fallback);
  const auto sizes = file_.metadata().get<std::vector<std::uint32_t>>(full_name(key));
  if (layer >= sizes.size()) {
    refuse(file_, fmt::format("{} has no entry for layer {}", full_name(key), layer));
  }
  return checked_size(key, sizes[layer], kMaxSize);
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

void Keys::refuse_unsupported_settings() const {
  for (const char* key :
       {"rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor", "expert_weights_scale",
        "embedding_scale", "residual_scale", "logit_scale"}) {
    const float factor = get_or(key, 0.0F);
    require(factor == 0 || factor == 1, key, factor, "that setting is not supported");
  }
  for (const char* key :
       {"rope.scaling.yarn_log_multiplier", "attention.scale", "attention.clamp_kqv",
        "attention.max_alibi_bias", "attn_logit_softcapping", "final_logit_softcapping"}) {
    const float value = get_or(key, 0.0F);
    require(value == 0, key, value, "that setting is not supported");
  }
  // Any negative value stands for the usual 1.
  const float mix = get_or("rope.scaling.yarn_ext_factor", 1.0F);
  require(mix == 1 || mix < 0, "rope.scaling.yarn_ext_factor", mix,
          "that setting is not supported");
  require(get_or("rope.scaling.yarn_truncate", true), "rope.scaling.yarn_truncate", 0,
          "that setting is not supported");
  require(get_or("attention.causal", true), "attention.causal", 0,
          "only models that generate text are supported");
}

}  // namespace diemux::arch
