#include "model/convert/convert.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kernels/quant/rows.h"
#include "model/convert/recipe.h"
#include "model/convert/settings.h"
#include "model/gguf/writer.h"

namespace diemux::convert {
namespace {

using kernels::QuantType;

constexpr std::uint64_t kChunkWeights = 1 << 18;

QuantType choose_type(const layout::Weight& weight, const Recipe& recipe,
                      const std::string& quant) {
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

void write_tensor(const Recipe& recipe, QuantType type,
                  const std::function<void(std::span<const std::byte>)>& write) {
  const std::uint64_t chunk_rows = std::max<std::uint64_t>(1, kChunkWeights / recipe.columns);
  std::vector<float> values;
  std::vector<std::byte> bytes;
  for (const Recipe::Part& part : recipe.parts) {
    for (std::uint64_t row = 0; row < recipe.rows; row += chunk_rows) {
      values.resize(std::min(chunk_rows, recipe.rows - row) * recipe.columns);
      recipe.read(part, row, values);
      if (!std::all_of(values.begin(), values.end(),
                       [](float value) { return std::isfinite(value); })) {
        throw Error(fmt::format("{} is damaged: {} holds a NaN or an infinity", part.tensor->path,
                                part.tensor->name));
      }
      bytes.resize(kernels::row_bytes(type, values.size()));
      kernels::quantize_row(type, values, bytes);
      write(bytes);
    }
  }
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
  layout::Shape& shape = settings.config.shape;
  RecipeBook book(checkpoint);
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
  book.require_all_used();
  const std::vector<float>& factors = settings.config.rope_factors;
  if (!factors.empty()) specs.push_back({"rope_freqs.weight", {factors.size()}, QuantType::kF32});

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
