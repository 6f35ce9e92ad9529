#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model/gguf/file.h"
#include "model/gguf/writer.h"

namespace diemux::gguf {

// Puts a small GGUF together in memory:
//
//   Builder builder;
//   builder.metadata.set("general.architecture", "llama");
//   builder.add("output_norm.weight", {64}, std::vector<float>(64, 1.0F));
//   const File file = builder.open();
class Builder {
 public:
  Metadata metadata;

  // A tensor of the given bytes, or of zeros if there are none.
  Builder& add(TensorSpec spec, std::span<const std::byte> bytes = {});
  Builder& add(std::string name, std::vector<std::uint64_t> shape, std::span<const float> values);

  void save(const std::string& path) const;
  // The result as an open model that has no name on disk.
  File open() const;

 private:
  std::vector<TensorSpec> specs_;
  std::vector<std::byte> data_;
};

}  // namespace diemux::gguf
