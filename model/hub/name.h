#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace diemux::hub {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// hf:OWNER/REPO[:QUANT]. Each part is safe as a file name and in a URL.
struct ModelName {
  std::string owner;
  std::string repo;
  std::string quant;  // In upper case; empty for the default.

  std::string id() const { return owner + "/" + repo; }
};

// Whether it is safe as a file's name, and in a URL.
bool is_plain(std::string_view part);

// Whether a --model argument names a repository.
inline bool is_hub_name(std::string_view model) {
  return model.starts_with("hf:");
}

std::string upper_case(std::string text);

// Throws Error.
ModelName parse_model_name(std::string_view model);

}  // namespace diemux::hub
