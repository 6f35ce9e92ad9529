#include "model/hub/head.h"

#include <algorithm>

#include "model/hub/name.h"

namespace diemux::hub {
namespace {

std::string architecture_of(const gguf::File& file) {
  return file.metadata().get_or<std::string>("general.architecture", "");
}

bool has_mtp_block(const gguf::File& file) {
  return std::any_of(file.tensors().begin(), file.tensors().end(), [](const gguf::Tensor& tensor) {
    return tensor.name.ends_with(".nextn.eh_proj.weight");
  });
}

}  // namespace

bool lacks_head(const gguf::File& model) {
  const std::string architecture = architecture_of(model);
  return (architecture == "qwen35" || architecture == "qwen35moe") && !has_mtp_block(model);
}

void require_head_of(const gguf::File& model, const gguf::File& head) {
  if (!has_mtp_block(head)) throw Error("it has no MTP block");
  const std::string width = architecture_of(model) + ".embedding_length";
  if (architecture_of(head) != architecture_of(model) ||
      head.metadata().find<std::uint64_t>(width) != model.metadata().find<std::uint64_t>(width)) {
    throw Error("it was made for another model");
  }
}

}  // namespace diemux::hub
