#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/quant/type.h"
#include "model/convert/checkpoint.h"

namespace diemux::convert {

struct StoredTensor {
  std::string name;
  std::string dtype;
  std::optional<kernels::QuantType> type;  // Empty unless it is F32, F16 or BF16.
  std::vector<std::uint64_t> shape;        // The last dimension is contiguous: [out, in].
  int fd = -1;                             // The checkpoint's.
  std::string path;
  std::uint64_t offset = 0;

  bool is_bytes() const { return dtype == "U8"; }
  void read_bytes(std::uint64_t first, std::span<std::byte> bytes) const;
  // Fills `values`, from weight number `first`.
  void read(std::uint64_t first, std::span<float> values) const;
};

// The names of the files that hold the weights.
std::vector<std::string> weight_files(const Checkpoint& checkpoint);

// Every tensor by its name, each checked to lie within its file.
std::map<std::string, StoredTensor> index_tensors(const Checkpoint& checkpoint);

}  // namespace diemux::convert
