#include "model/synth/synth.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <future>

#include "kernels/quant/rows.h"
#include "model/gguf/writer.h"
#include "model/synth/parts.h"

namespace diemux::synth {
namespace {

constexpr std::uint64_t kChunkBytes = 4 << 20;

struct Distribution {
  float mean;  // Only F32 tensors have one that is not 0.
  float deviation;
};

// A matrix keeps its input's size, except that what a layer adds to the residual is smaller than
// the embedding. So activations stay moderate at any depth, and the routers still see the token.
Distribution distribution_of(const layout::Weight& weight, const layout::Shape& shape) {
  const std::string& kind = weight.kind;
  const float unit_gain = 1 / std::sqrt(static_cast<float>(weight.shape[0]));
  // The floor keeps the blocks' F16 scales from underflowing.
  const float residual_gain = std::max(0.2F, 1 / std::sqrt(static_cast<float>(shape.layers)));
  if (shape.is_gemma()) {
    // Gemma multiplies its embeddings by the root of their width, and norms what a layer adds.
    if (kind == "token_embd.weight") return {0, unit_gain};
    if (kind == "per_layer_token_embd.weight")
      return {0, 1 / std::sqrt(static_cast<float>(shape.gemma4.layer_input_width))};
    if (kind.starts_with("post_") && kind.ends_with("norm.weight")) return {0, residual_gain};
    // Gemma 4's attention has no other scale.
    if (kind == "attn_k_norm.weight" && shape.architecture == "gemma4") return {0, unit_gain};
    if (kind.ends_with(".scale") || kind == "layer_output_scale.weight") return {1, 0.05F};
  }
  if (kind == "token_embd.weight") return {0, 1};
  // Random K-quant blocks shift whole groups of weights. Norms of either sign keep the embedding's
  // shifts from lining up with those of the matrices, which would triple the activations.
  if (kind.find("norm") != std::string::npos || kind == "attn_sinks.weight") return {0, 1};
  if (kind == "ssm_a") return {-0.3F, 0.15F};  // Uniform, so always negative: the state decays.
  if (kind == "ssm_dt.bias") return {-1, 0.5F};
  if (kind == "exp_probs_b.bias") return {0, 0.02F};  // More would choose for the router.
  const bool feeds_residual =
      kind.starts_with("attn_output") || kind == "ssm_out.weight" || kind.starts_with("ffn_down");
  const float gain = feeds_residual ? residual_gain : 1;
  if (kind.ends_with(".bias")) return {0, 0.2F * gain};
  return {0, gain / std::sqrt(static_cast<float>(weight.shape[0]))};
}

struct Chunk {
  kernels::QuantType type;
  Distribution distribution;
  std::uint64_t bytes;
};

std::vector<Chunk> cut_into_chunks(const std::vector<layout::Weight>& weights,
                                   const std::vector<gguf::TensorSpec>& specs,
                                   const layout::Shape& shape) {
  std::vector<Chunk> chunks;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const std::uint64_t step =
        kChunkBytes - kChunkBytes % kernels::quant_info(specs[i].type).block_bytes;
    const std::uint64_t bytes = specs[i].bytes();
    for (std::uint64_t done = 0; done < bytes; done += step) {
      chunks.push_back(
          {specs[i].type, distribution_of(weights[i], shape), std::min(step, bytes - done)});
    }
  }
  return chunks;
}

std::span<const std::byte> fill(const Chunk& chunk, std::uint64_t seed,
                                std::vector<float>& buffer) {
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(buffer)).first(chunk.bytes);
  kernels::fill_random_blocks(chunk.type, seed, chunk.distribution.deviation, bytes);
  if (chunk.distribution.mean != 0) {
    for (float& value : std::span(buffer).first(chunk.bytes / sizeof(float)))
      value += chunk.distribution.mean;
  }
  return bytes;
}

// Fills one buffer while the other is being written.
void write_chunks(const Blueprint& blueprint, const std::vector<Chunk>& chunks,
                  gguf::Writer& writer) {
  std::uint64_t total_bytes = 0;
  for (const Chunk& chunk : chunks) total_bytes += chunk.bytes;
  std::array<std::vector<float>, 2> buffers;
  buffers.fill(std::vector<float>(kChunkBytes / sizeof(float)));
  std::future<void> writing;
  std::uint64_t done_bytes = 0;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    const auto bytes = fill(chunks[i], std::uint64_t{blueprint.seed} << 32 | i, buffers[i % 2]);
    if (writing.valid()) writing.get();
    writing = std::async(std::launch::async, [&writer, bytes] { writer.write(bytes); });
    done_bytes += bytes.size();
    if (blueprint.on_progress) blueprint.on_progress(done_bytes, total_bytes);
  }
  writing.get();
}

}  // namespace

void write_model(const Blueprint& blueprint, const std::string& path) {
  layout::Shape shape = find_shape(blueprint.shape);
  set_layers(shape, blueprint.layers.value_or(shape.layers));
  shape.mtp_layers = blueprint.mtp ? 1 : 0;
  const std::uint32_t most_layers = kMaxLayers - shape.mtp_layers;
  if (shape.layers == 0 || shape.layers > most_layers) {
    throw std::invalid_argument(fmt::format("a model has 1 to {} layers", most_layers));
  }
  if (blueprint.mtp && !shape.architecture.starts_with("qwen35")) {
    throw std::invalid_argument(
        fmt::format("{} has no MTP head; only the qwen35 shapes do", blueprint.shape));
  }
  const std::vector<layout::Weight> weights = layout::weights_of(shape);
  const std::vector<kernels::QuantType> types =
      choose_types(shape, weights, blueprint.quant, blueprint.pure);
  std::vector<gguf::TensorSpec> specs;
  for (std::size_t i = 0; i < weights.size(); ++i)
    specs.push_back({weights[i].name(), weights[i].shape, types[i]});
  const std::vector<float>& factors = shape.rope_factors;
  if (!factors.empty()) specs.push_back({layout::kRopeFactors, {factors.size()}});

  gguf::Metadata metadata = layout::metadata_of(shape);
  metadata.set("general.name",
               fmt::format("{}-{}", blueprint.sparse ? "zero" : "random", blueprint.shape));
  layout::set_file_type(metadata, blueprint.quant);
  add_tokenizer(metadata, shape.vocabulary);

  gguf::PendingFile file(path);
  gguf::Writer writer(file, metadata, specs);
  if (blueprint.sparse) {
    writer.skip_to(weights.size());
  } else {
    write_chunks(blueprint, cut_into_chunks(weights, specs, shape), writer);
  }
  writer.write(std::as_bytes(std::span(factors)));
  writer.finish();
  file.commit();
}

}  // namespace diemux::synth
