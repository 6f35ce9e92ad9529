#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/quant/type.h"
#include "model/gguf/metadata.h"
#include "model/gguf/pending_file.h"

namespace diemux::gguf {

struct TensorSpec {
  std::string name;
  std::vector<std::uint64_t> shape;  // The first dimension is contiguous: [in, out].
  kernels::QuantType type = kernels::QuantType::kF32;

  std::uint64_t bytes() const;
};

// Streams a GGUF file to disk. The caller commits `file` after finish().
class Writer {
 public:
  Writer(PendingFile& file, const Metadata& metadata, const std::vector<TensorSpec>& tensors);

  // Takes the tensors' bytes in their order, in pieces of any size.
  void write(std::span<const std::byte> bytes);
  // Leaves a hole that reads as zeros, up to the tensor of that number.
  void skip_to(std::size_t tensor);
  // Throws unless every tensor is whole.
  void finish() const;

 private:
  void finish_full_tensors();

  PendingFile& file_;
  std::vector<std::uint64_t> tensor_bytes_;
  std::size_t current_ = 0;
  std::uint64_t written_ = 0;  // Of the current tensor.
  bool space_checked_ = false;
};

}  // namespace diemux::gguf
