#include "model/hub/screening.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/arch/architectures.h"
#include "model/gguf/header.h"
#include "model/gguf/io.h"

namespace diemux::hub {
namespace {

// Only a model's first shard names it.
void check_architecture(const gguf::Header& header, const std::string& name) {
  const auto architecture = header.metadata.find<std::string>("general.architecture");
  std::vector<std::string_view> known;
  for (const arch::Architecture& entry : arch::kArchitectures) known.push_back(entry.name);
  if (!architecture || std::ranges::count(known, *architecture) > 0) return;
  throw Unrunnable(
      fmt::format("{} is not fetched: its architecture '{}' is not supported; these are: {}", name,
                  gguf::printable(*architecture), fmt::join(known, ", ")));
}

// A model runs without its MTP block, whatever that holds.
void check_types(const gguf::Header& header, const std::string& name) {
  std::optional<std::string> mtp_block;
  for (const gguf::Tensor& tensor : header.tensors) {
    const std::size_t at = tensor.name.find(".nextn.");
    if (at != std::string::npos) mtp_block = tensor.name.substr(0, at + 1);
  }
  for (const gguf::Tensor& tensor : header.tensors) {
    const bool is_of_mtp = mtp_block && tensor.name.starts_with(*mtp_block);
    const bool is_needed = tensor.name == "token_embd.weight" || tensor.name == "output.weight" ||
                           (tensor.name.starts_with("blk.") && !is_of_mtp);
    if (tensor.type || !is_needed) continue;
    throw Unrunnable(fmt::format(
        "{} is not fetched: its tensor {} is {}, which is not supported; name another quantization",
        name, gguf::printable(tensor.name), tensor.type_name));
  }
}

}  // namespace

bool screen_header(int fd, const std::string& name) {
  try {
    const std::optional<gguf::Header> header = gguf::read_header_so_far(fd, name);
    if (!header) return false;
    check_architecture(*header, name);
    check_types(*header, name);
  } catch (const gguf::Error&) {
    // The checksum, and then the whole file's reader, say better what is wrong with it.
  }
  return true;
}

}  // namespace diemux::hub
