#pragma once

// The keys and tensors that a GGUF file of each architecture holds, for the code that writes one.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/gguf/metadata.h"

namespace diemux::layout {

struct Experts {
  std::uint32_t count = 0;  // 0 in a dense model.
  std::uint32_t used = 0;
  std::uint32_t width = 0;
  std::uint32_t shared_width = 0;  // 0 if there is no shared expert.
  // These are GLM's, whose router scores with a sigmoid.
  std::uint32_t dense_layers = 0;  // The first layers, which have no experts.
  float scale = 1;
  bool renormalises = true;
};

struct DeltaNet {
  std::uint32_t attention_interval = 0;  // Every such layer is attention. 0: there is no delta net.
  std::uint32_t key_heads = 0;
  std::uint32_t value_heads = 0;
  std::uint32_t head_size = 128;
  std::uint32_t conv_taps = 4;
};

struct RopeScaling {
  std::string type;  // "linear", "yarn", or empty.
  float factor = 1;
  // The rest are YaRN's.
  std::uint32_t original_context = 0;
  std::optional<float> beta_fast;
  std::optional<float> beta_slow;
  std::optional<bool> rounds_bounds;
  std::optional<float> log_multiplier;
  std::optional<float> temperature;
};

// The layers that see only the latest tokens. Shape's own heads and rope are the other layers'.
struct Windows {
  std::uint32_t size = 0;
  float rope_base = 0;  // 0: the same as in the other layers.
  // The rest are Gemma 4's. Elsewhere the architecture implies the pattern.
  std::vector<bool> pattern;  // True for a window. It repeats if there are more layers.
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
};

struct Gemma4 {
  bool keys_are_values = false;  // In the layers without a window.
  std::uint32_t shared_kv_layers = 0;
  bool doubles_ffn = false;             // In those layers.
  std::uint32_t layer_input_width = 0;  // Of the embedding that each layer has to itself.
};

// Attention whose keys and values come from one short vector. Shape's head_size is a key's.
struct Latent {
  std::uint32_t rank = 0;  // 0: attention is of the usual kind.
  std::uint32_t query_rank = 0;
  std::uint32_t value_size = 0;
};

// The values are GGUF's.
enum class Pooling : std::uint32_t { kNone, kMean, kFirst, kLast, kRank };

struct Shape {
  std::string architecture;
  std::uint32_t layers = 0;
  std::uint32_t width = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t context = 0;
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
  std::uint32_t ffn_width = 0;  // Of the layers that are dense.
  float norm_epsilon = 1e-6F;
  float rope_base = 10000;
  std::uint32_t rope_size = 0;  // 0: the whole head.
  std::vector<std::int32_t> rope_sections;
  std::vector<float> rope_factors;  // What divides each frequency. Empty if nothing does.
  RopeScaling rope_scaling;
  Windows windows;
  Experts experts;
  DeltaNet delta_net;
  Latent latent;
  Gemma4 gemma4;
  bool qkv_biases = false;  // Where the architecture leaves it open.
  bool head_norms = false;  // Likewise.
  float logit_cap = 0;
  Pooling pooling = Pooling::kNone;
  std::uint32_t token_types = 0;  // Of an encoder.
  bool tied_head = false;
  std::uint32_t mtp_layers = 0;  // Blocks for multi-token prediction, numbered after the layers.

  std::uint32_t blocks() const { return layers + mtp_layers; }
  bool is_gemma() const { return architecture.starts_with("gemma"); }
  bool is_glm() const { return architecture == "glm4moe" || architecture == "deepseek2"; }
  bool is_encoder() const { return architecture.ends_with("bert"); }
  bool has_delta_net() const { return delta_net.attention_interval != 0; }
  bool has_head() const { return !tied_head && pooling == Pooling::kNone; }
  bool shares_kv(std::uint32_t layer) const {
    return layer < layers && layer + gemma4.shared_kv_layers >= layers;
  }
  bool has_gemma4_window(std::uint32_t layer) const {
    return !windows.pattern.empty() && windows.pattern[layer % windows.pattern.size()];
  }
  std::uint32_t kv_heads_of(std::uint32_t layer) const {
    return has_gemma4_window(layer) ? windows.kv_heads : kv_heads;
  }
  std::uint32_t ffn_width_of(std::uint32_t layer) const {
    return gemma4.doubles_ffn && shares_kv(layer) ? 2 * ffn_width : ffn_width;
  }
};

struct Weight {
  std::string kind;  // "attn_q.weight"
  std::optional<std::uint32_t> layer;
  std::vector<std::uint64_t> shape;  // The first dimension is contiguous: [in, out].
  bool quantized = false;            // Otherwise it is F32 in every file.

  std::string name() const;
};

// The tensor that holds Shape's rope_factors. It is not among weights_of().
inline constexpr const char* kRopeFactors = "rope_freqs.weight";

gguf::Metadata metadata_of(const Shape& shape);
std::vector<Weight> weights_of(const Shape& shape);

// The rope factors that leave all but the first `share` of a head's pairs unturned.
std::vector<float> factors_that_turn(double share, std::uint32_t head_size);

// The part of metadata_of() that depends on `mtp_layers`.
void set_block_counts(gguf::Metadata& metadata, const Shape& shape);

// Records a file's mix, such as "Q4_K_M", for other programs to show.
void set_file_type(gguf::Metadata& metadata, const std::string& mix);

}  // namespace diemux::layout
