// The types that llama-quantize gives each tensor when it has no importance matrix.

#include <algorithm>
#include <stdexcept>

#include "model/synth/parts.h"
#include "model/synth/synth.h"

namespace diemux::synth {
namespace {

using kernels::QuantType;
using enum QuantType;

// A matrix's position among those of its kind.
struct Place {
  std::uint32_t index;
  std::uint32_t count;

  // The first and last eighths, and every third one between.
  bool favoured() const {
    return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
  }
};

bool makes_values(const layout::Weight& weight) {
  return weight.kind == "attn_v.weight" || weight.kind == "attn_qkv.weight";
}

QuantType q3_k_m(const layout::Weight& weight, Place place) {
  if (makes_values(weight)) return place.index < 2 ? kQ5_K : kQ4_K;
  if (weight.kind.starts_with("ffn_down")) return place.index < place.count / 16 ? kQ5_K : kQ4_K;
  return weight.kind == "attn_output.weight" ? kQ4_K : kQ3_K;
}

QuantType q4_k_m(const layout::Weight& weight, Place place) {
  const bool sensitive = makes_values(weight) || weight.kind.starts_with("ffn_down");
  return sensitive && place.favoured() ? kQ6_K : kQ4_K;
}

QuantType single_type(const std::string& name) {
  for (const kernels::QuantInfo& info : kernels::kQuantTypes) {
    if (info.name == name) return info.type;
  }
  throw std::invalid_argument("there is no type or mix named " + name);
}

// What takes the place of a type whose blocks do not fill a row.
QuantType fitted(QuantType type, std::uint64_t columns) {
  const kernels::QuantInfo& info = kernels::quant_info(type);
  if (columns % info.block_weights == 0) return type;
  if (type == kQ6_K) return kQ8_0;
  if (type == kQ5_K) return kQ5_1;
  if (type == kQ4_K) return kQ5_0;
  return info.name.starts_with("IQ") ? kIQ4_NL : kQ4_0;
}

bool is_mix(const std::string& quant) {
  return quant == "Q3_K_M" || quant == "Q4_K_M" || quant == "MXFP4_MOE";
}

QuantType choose_type(const layout::Shape& shape, const layout::Weight& weight, Place place,
                      const std::string& quant, bool pure) {
  if (!weight.quantized) return kF32;
  const bool is_stock = is_mix(quant) || quant == "Q8_0" || (quant == "Q4_0" && !pure);
  if (!is_stock) return single_type(quant);
  if (weight.kind == "per_layer_model_proj.weight") return kBF16;  // It stays as it was published.
  if (quant == "MXFP4_MOE") return weight.kind.ends_with("_exps.weight") ? kMXFP4 : kQ8_0;
  if (quant == "Q8_0") return kQ8_0;
  if (weight.kind.ends_with(shape.tied_head ? "token_embd.weight" : "output.weight") &&
      !weight.layer)
    return kQ6_K;
  if (quant == "Q4_0") return kQ4_0;
  const QuantType type = quant == "Q3_K_M" ? q3_k_m(weight, place) : q4_k_m(weight, place);
  const bool is_70b =
      shape.architecture == "llama" && shape.layers == 80 && shape.heads != shape.kv_heads;
  return is_70b && makes_values(weight) && type == kQ4_K ? kQ5_K : type;
}

}  // namespace

std::vector<std::string> quant_names() {
  std::vector<std::string> names{"Q3_K_M", "Q4_K_M", "MXFP4_MOE"};
  for (const kernels::QuantInfo& info : kernels::kQuantTypes) names.emplace_back(info.name);
  return names;
}

std::vector<QuantType> choose_types(const layout::Shape& shape,
                                    const std::vector<layout::Weight>& weights,
                                    const std::string& quant, bool pure) {
  if (!is_mix(quant)) {
    single_type(quant);
  } else if (pure) {
    throw std::invalid_argument(quant + " is a mix; for one type throughout, ask for " +
                                quant.substr(0, quant.rfind('_')));
  }
  // Not every layer makes values.
  Place values{0, static_cast<std::uint32_t>(std::ranges::count_if(weights, makes_values))};
  std::vector<QuantType> types;
  for (const layout::Weight& weight : weights) {
    const Place place =
        makes_values(weight) ? values : Place{weight.layer.value_or(0), shape.blocks()};
    types.push_back(fitted(choose_type(shape, weight, place, quant, pure), weight.shape[0]));
    if (makes_values(weight)) ++values.index;
  }
  return types;
}

}  // namespace diemux::synth
