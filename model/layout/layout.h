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
};

struct DeltaNet {
  std::uint32_t attention_interval = 0;  // Every such layer is attention. 0: there is no delta net.
  std::uint32_t key_heads = 0;
  std::uint32_t value_heads = 0;
  std::uint32_t head_size = 128;
  std::uint32_t conv_taps = 4;
};

struct Shape {
  std::string architecture;
  std::uint32_t layers = 0;
  std::uint32_t width = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t context = 0;
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
  std::uint32_t ffn_width = 0;  // Of a dense model.
  float norm_epsilon = 1e-6F;
  float rope_base = 10000;
  std::uint32_t rope_size = 0;  // 0: the whole head.
  std::vector<std::int32_t> rope_sections;
  Experts experts;
  DeltaNet delta_net;
  bool tied_head = false;
  std::uint32_t mtp_layers = 0;  // Blocks for multi-token prediction, numbered after the layers.

  std::uint32_t blocks() const { return layers + mtp_layers; }
};

struct Weight {
  std::string kind;  // "attn_q.weight"
  std::optional<std::uint32_t> layer;
  std::vector<std::uint64_t> shape;  // The first dimension is contiguous: [in, out].
  bool quantized = false;            // Otherwise it is F32 in every file.

  std::string name() const;
};

gguf::Metadata metadata_of(const Shape& shape);
std::vector<Weight> weights_of(const Shape& shape);

// The part of metadata_of() that depends on `mtp_layers`.
void set_block_counts(gguf::Metadata& metadata, const Shape& shape);

// Records a file's mix, such as "Q4_K_M", for other programs to show.
void set_file_type(gguf::Metadata& metadata, const std::string& mix);

}  // namespace diemux::layout
