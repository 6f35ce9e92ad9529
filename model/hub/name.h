#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace diemux::hub {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// hf:OWNER/REPO[@REVISION][:QUANT]. Each part but the revision is safe as a file name and in a URL.
struct ModelName {
  std::string owner;
  std::string repo;
  std::string quant;     // In upper case; empty for the default.
  std::string revision;  // A branch, a tag or a commit; empty for main.

  std::string id() const { return owner + "/" + repo; }
  // As one part of a path.
  std::string escaped_revision() const;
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
