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
  const std::uint32_t value = get_or(key, fallback);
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
  const auto scaling = get_or<std::string>("rope.scaling.type", "linear");
  if (scaling != "none" && scaling != "linear") {
    refuse(file_, fmt::format("rope scaling '{}' is not supported; use the model's plain version",
                              gguf::printable(scaling)));
  }
  // A factor of 0 stands for none.
  for (const char* key : {"rope.scaling.factor", "rope.scale_linear"}) {
    const float factor = get_or(key, 0.0F);
    require(scaling == "none" || factor == 0 || factor == 1, key, factor,
            "linear rope scaling is not supported; use the model's plain version");
  }
  for (const char* key : {"rope.scaling.attn_factor", "expert_weights_scale", "embedding_scale",
                          "residual_scale", "logit_scale"}) {
    const float factor = get_or(key, 0.0F);
    require(factor == 0 || factor == 1, key, factor, "that setting is not supported");
  }
  for (const char* key : {"attention.scale", "attention.clamp_kqv", "attention.max_alibi_bias",
                          "attn_logit_softcapping", "final_logit_softcapping"}) {
    const float value = get_or(key, 0.0F);
    require(value == 0, key, value, "that setting is not supported");
  }
  require(get_or("attention.causal", true), "attention.causal", 0,
          "only models that generate text are supported");
}

}  // namespace diemux::arch
