#pragma once

// Where GGUF puts rows and columns elsewhere than a checkpoint does.

#include <cstdint>
#include <vector>

#include "model/layout/layout.h"

namespace diemux::convert {

// For each position, where it comes from.
using Order = std::vector<std::uint64_t>;

// The checkpoint rotates a head's dimensions i and i + half; GGUF's llama rotates neighbours.
Order interleave_halves(std::uint64_t rows, std::uint64_t head_size);

// The checkpoint keeps the value heads of one key head together; in GGUF's qwen35, value head j
// belongs to key head j mod key_heads. The value heads, `each` apiece, are the last of `size`.
Order spread_value_heads(const layout::DeltaNet& net, std::uint64_t size, std::uint64_t each);

// Qwen3-Next keeps each key head's q, k, v and z together. GGUF has all of q, k and v in one
// tensor, and z in another.
Order gather_qkv(const layout::DeltaNet& net);
Order gather_z(const layout::DeltaNet& net);

// gpt-oss alternates gate and up.
Order every_other(std::uint64_t count, std::uint64_t first);

}  // namespace diemux::convert
