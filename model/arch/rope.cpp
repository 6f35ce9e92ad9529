#include "model/arch/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/arch/architectures.h"
#include "model/arch/parts.h"
#include "model/gguf/io.h"

namespace diemux::arch {
namespace {

struct Scaling {
  double stretch = 1;
  bool is_yarn = false;
};

double positive_or(const Keys& keys, std::string_view key, double fallback) {
  return keys.has(key) ? keys.positive(key) : fallback;
}

Scaling scaling_of(const Keys& keys, RopeStyle style) {
  if (style.is_local) return {};
  const auto type = keys.get_or<std::string>("rope.scaling.type", "linear");
  if (type != "none" && type != "linear" && type != "yarn") {
    refuse(keys.file(),
           fmt::format("rope scaling '{}' is not supported; use the model's plain version",
                       gguf::printable(type)));
  }
  const char* key = keys.has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  // A factor of 0 stands for none.
  if (type == "none" || keys.get_or(key, 0.0F) == 0) return {};
  return {keys.positive(key), type == "yarn"};
}

// How much of the stretch a pair gets: none if it turns often within the context that the model was
// trained on, and all if it turns less than once.
class YarnRamp {
 public:
  YarnRamp(const Keys& keys, double base, std::uint32_t rotary_size, RopeStyle style) {
    keys.require(base > 1, "rope.freq_base", base, "YaRN needs more than 1");
    const double context = keys.size_or("rope.scaling.original_context_length",
                                        keys.size("context_length", UINT32_MAX), UINT32_MAX);
    const auto pair_that_turns = [&](std::string_view key, double usual_turns) {
      const double radians = 2 * std::numbers::pi * positive_or(keys, key, usual_turns);
      return rotary_size * std::log(context / radians) / (2 * std::log(base));
    };
    const double first = pair_that_turns("rope.scaling.yarn_beta_fast", 32);
    const double last = pair_that_turns("rope.scaling.yarn_beta_slow", 1);
    const bool rounds = keys.get_or("rope.scaling.yarn_truncate", style.rounds_yarn_bounds);
    first_ = std::max(rounds ? std::floor(first) : first, 0.0);
    last_ = std::min(rounds ? std::ceil(last) : last, rotary_size - 1.0);
  }

  double share(double pair) const {
    return std::clamp((pair - first_) / std::max(last_ - first_, 0.001), 0.0, 1.0);
  }

 private:
  double first_;
  double last_;
};

std::vector<float> compute_frequencies(const Builder& builder, std::uint32_t rotary_size,
                                       RopeStyle style) {
  const Keys& keys = builder.keys();
  const double base =
      positive_or(keys, style.is_local ? "rope.freq_base_swa" : "rope.freq_base", 10000);
  const Scaling scaling = scaling_of(keys, style);
  std::optional<YarnRamp> ramp;
  if (scaling.is_yarn) ramp.emplace(keys, base, rotary_size, style);
  const std::vector<float> factors =
      style.is_local ? std::vector<float>() : builder.read_global(kRopeFactors, rotary_size / 2);
  std::vector<float> frequencies(rotary_size / 2);
  for (std::uint32_t pair = 0; pair < frequencies.size(); ++pair) {
    double frequency = std::pow(base, -2.0 * pair / rotary_size);
    if (!factors.empty()) frequency /= factors[pair];
    const double share = ramp ? ramp->share(pair) : 1;
    frequencies[pair] = static_cast<float>(frequency * (1 - share + share / scaling.stretch));
  }
  return frequencies;
}

}  // namespace

kernels::TensorId rope_frequencies(Builder& builder, std::uint32_t rotary_size, RopeStyle style) {
  return builder.computed(style.is_local ? "local rope frequencies" : "rope frequencies",
                          [&] { return compute_frequencies(builder, rotary_size, style); });
}

float rope_score_factor(const Keys& keys, RopeStyle style) {
  const Scaling scaling = scaling_of(keys, style);
  if (!scaling.is_yarn || scaling.stretch == 1) return 1;
  keys.require(scaling.stretch > 1, "rope.scaling.factor", scaling.stretch, "YaRN needs 1 or more");
  // Of the query, and of the key.
  const double growth = 0.1 * std::log(scaling.stretch);
  const double length = (1 + growth) / (1 + growth * keys.get_or(kYarnMultiplierKey, 0.0F));
  return static_cast<float>(length * length);
}

}  // namespace diemux::arch
