#include "model/convert/convert.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/convert/recipe_book.h"
#include "model/convert/settings.h"
#include "model/gguf/writer.h"

namespace diemux::convert {
namespace {

using kernels::QuantType;

QuantType choose_type(const layout::Weight& weight, const Recipe& recipe,
                      const std::string& quant) {
  if (recipe.exponents != nullptr) return QuantType::kMXFP4;
  if (!weight.quantized || quant == "F32") return QuantType::kF32;
  if (quant == "Q8_0" && recipe.columns % kernels::quant_info(QuantType::kQ8_0).block_weights == 0)
    return QuantType::kQ8_0;
  const QuantType stored = *recipe.parts.front().tensor->type;
  const bool all_alike =
      std::all_of(recipe.parts.begin(), recipe.parts.end(),
                  [&](const Recipe::Part& part) { return part.tensor->type == stored; });
  return all_alike ? stored : QuantType::kF32;
}

// The model's replies do not depend on its MTP head, so one that does not fit is no reason to
// refuse.
std::uint32_t usable_mtp_layers(RecipeBook& book, layout::Shape shape,
                                const OnWarning& on_warning) {
  if (!shape.architecture.starts_with("qwen35")) return 0;
  shape.mtp_layers = book.count_mtp_layers();
  try {
    for (const layout::Weight& weight : layout::weights_of(shape)) {
      if (weight.layer >= shape.layers) book.find(shape, weight);
    }
  } catch (const Error& error) {
    if (on_warning) on_warning(fmt::format("{}, so the MTP head is left out", error.what()));
    return 0;
  }
  return shape.mtp_layers;
}

}  // namespace

bool can_convert_to(const std::string& quant) {
  return quant == "Q8_0" || quant == "BF16" || quant == "F32";
}

void convert(const Checkpoint& checkpoint, const std::string& quant, gguf::PendingFile& file,
             const OnProgress& on_progress, const OnWarning& on_warning) {
  if (!can_convert_to(quant))
    throw Error(fmt::format("safetensors convert to {}, not {}", kQuantChoices, quant));
  Settings settings = read_settings(checkpoint);
  layout::set_file_type(settings.metadata, quant);
  layout::Shape& shape = settings.shape;
  RecipeBook book(checkpoint, settings.verdict_tokens);
  if (book.has_head()) shape.tied_head = false;
  shape.mtp_layers = usable_mtp_layers(book, shape, on_warning);
  layout::set_block_counts(settings.metadata, shape);

  std::vector<Recipe> recipes;
  std::vector<gguf::TensorSpec> specs;
  std::uint64_t total_bytes = 0;
  for (const layout::Weight& weight : layout::weights_of(shape)) {
    recipes.push_back(book.find(shape, weight));
    specs.push_back({weight.name(), weight.shape, choose_type(weight, recipes.back(), quant)});
    total_bytes += specs.back().bytes();
  }
  book.require_all_used(shape);
  const std::vector<float>& factors = shape.rope_factors;
  if (!factors.empty()) specs.push_back({layout::kRopeFactors, {factors.size()}, QuantType::kF32});

  gguf::Writer writer(file, settings.metadata, specs);
  std::uint64_t done_bytes = 0;
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    write_tensor(recipes[i], specs[i].type, [&](std::span<const std::byte> bytes) {
      writer.write(bytes);
      done_bytes += bytes.size();
      if (on_progress) on_progress(done_bytes, total_bytes);
    });
  }
  writer.write(std::as_bytes(std::span(factors)));
  writer.finish();
}

}  // namespace diemux::convert
