#include "model/arch/recommended_sampling.h"

#include <optional>
#include <string>

namespace diemux::arch {
namespace {

std::optional<double> advice(const gguf::Metadata& metadata, const std::string& name, double most) {
  try {
    const auto value = metadata.find<double>("general.sampling." + name);
    return value && *value >= 0 && *value <= most ? value : std::nullopt;
  } catch (const gguf::Error&) {
    return std::nullopt;  // It is not a number.
  }
}

}  // namespace

kernels::Sampling recommended_sampling(const gguf::Metadata& metadata) {
  return {.temperature = static_cast<float>(advice(metadata, "temp", 2).value_or(1)),
          .top_p = static_cast<float>(advice(metadata, "top_p", 1).value_or(1)),
          .min_p = static_cast<float>(advice(metadata, "min_p", 1).value_or(0)),
          .top_k = static_cast<std::uint32_t>(advice(metadata, "top_k", INT32_MAX).value_or(0))};
}

}  // namespace diemux::arch
