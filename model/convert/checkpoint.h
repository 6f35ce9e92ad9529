#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "model/convert/json.h"
#include "model/gguf/folder.h"

namespace diemux::convert {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// sentence-transformers'. No other file that conversion reads lies in a folder.
inline constexpr const char* kPoolingFile = "1_Pooling/config.json";

// Whether conversion reads a file of this name, other than for weights.
bool is_settings_file(std::string_view name);

// The open files of a transformers checkpoint. Opening reads nothing, so root may do it.
class Checkpoint {
 public:
  // `name` stands for the checkpoint in messages and in the converted file.
  Checkpoint(const gguf::Folder& folder, std::string name);

  const std::string& name() const { return name_; }
  std::string path_of(const std::string& file) const { return name_ + "/" + file; }
  bool has(const std::string& file) const { return files_.contains(file); }
  // These throw if the file is missing.
  int fd(const std::string& file) const;
  std::string text(const std::string& file) const;
  Json json(const std::string& file) const { return Json::parse(text(file), path_of(file)); }

  Json json_if_present(const std::string& file) const { return has(file) ? json(file) : Json(); }

 private:
  std::string name_;
  std::map<std::string, posix::Fd> files_;
};

}  // namespace diemux::convert
