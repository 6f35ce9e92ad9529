#include "model/gguf/builder.h"

#include <fmt/core.h>

#include <filesystem>
#include <random>

namespace diemux::gguf {

Builder& Builder::add(TensorSpec spec, std::span<const std::byte> bytes) {
  if (!bytes.empty() && bytes.size() != spec.bytes()) {
    throw std::invalid_argument(
        fmt::format("{} takes {} bytes, not {}", spec.name, spec.bytes(), bytes.size()));
  }
  const std::size_t start = data_.size();
  data_.resize(start + spec.bytes());
  std::copy(bytes.begin(), bytes.end(), data_.data() + start);
  specs_.push_back(std::move(spec));
  return *this;
}

Builder& Builder::add(std::string name, std::vector<std::uint64_t> shape,
                      std::span<const float> values) {
  return add({std::move(name), std::move(shape), kernels::QuantType::kF32}, std::as_bytes(values));
}

void Builder::save(const std::string& path) const {
  PendingFile file(path);
  Writer writer(file, metadata, specs_);
  writer.write(data_);
  writer.finish();
  file.commit();
}

File Builder::open() const {
  const std::string path = std::filesystem::temp_directory_path() /
                           fmt::format("built-{:08x}.gguf", std::random_device()());
  save(path);
  return File(path, [](const std::string& name) {
    posix::Fd fd = open_shard(name);
    std::filesystem::remove(name);
    return fd;
  });
}

}  // namespace diemux::gguf
