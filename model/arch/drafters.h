#pragma once

// What is particular to the two kinds of drafter that have weights.

#include <memory>
#include <optional>

#include "model/arch/architectures.h"

namespace diemux::arch {

// The block that holds the file's MTP head, if it has one.
std::optional<std::uint32_t> mtp_block(const gguf::File& file);

// After `trunk`, the model's own last operation.
void add_mtp_head(Builder& builder, const Architecture& architecture,
                  std::shared_ptr<const gguf::File> head, const kernels::Predict& trunk,
                  std::uint32_t vocabulary);

// Throws gguf::Error unless every id means the same token in both. Padding may differ.
void check_same_vocabulary(const gguf::File& model, const gguf::File& draft);

}  // namespace diemux::arch
