#include "model/convert/checkpoint.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "model/gguf/io.h"

namespace diemux::convert {

bool is_settings_file(std::string_view name) {
  return name == "config.json" || name == "generation_config.json" || name == "tokenizer.json" ||
         name == "tokenizer_config.json" || name == "chat_template.jinja" ||
         name == "chat_template.json" || name == "model.safetensors.index.json" ||
         name == "modules.json" || name == kPoolingFile;
}

Checkpoint::Checkpoint(const gguf::Folder& folder, std::string name) : name_(std::move(name)) {
  std::vector<std::string> names = folder.names();
  names.emplace_back(kPoolingFile);
  for (const std::string& file : names) {
    if ((is_settings_file(file) || file.ends_with(".safetensors")) && folder.has_file(file)) {
      files_.emplace(file, folder.open(file, O_RDONLY | O_NONBLOCK));
    }
  }
}

int Checkpoint::fd(const std::string& file) const {
  if (!has(file))
    throw Error(fmt::format("{} has no {}, which conversion needs", name_, gguf::printable(file)));
  return files_.at(file).get();
}

std::string Checkpoint::text(const std::string& file) const {
  const std::uint64_t bytes = gguf::file_bytes(fd(file), path_of(file));
  if (bytes > kMaxJsonBytes) {
    throw Error(fmt::format("{} is over the limit of {} MiB", path_of(file), kMaxJsonBytes >> 20));
  }
  std::string content(bytes, '\0');
  gguf::read_exactly(fd(file), path_of(file), 0, std::as_writable_bytes(std::span(content)));
  return content;
}

}  // namespace diemux::convert
