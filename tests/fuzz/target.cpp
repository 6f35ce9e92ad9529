#include "tests/fuzz/target.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace diemux::fuzz {
namespace {

struct TemporaryFolder {
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "diemux-fuzz-XXXXXX";
    require(::mkdtemp(name.data()) != nullptr, "a temporary folder can be made");
    path = name;
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::filesystem::path path;
};

}  // namespace

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find(kSeparator));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

const std::filesystem::path& scratch_folder() {
  static const TemporaryFolder kFolder;
  return kFolder.path;
}

std::string write_scratch(const std::string& name, std::string_view bytes) {
  std::string path = scratch_folder() / name;
  // Some file systems flush a file that was truncated and rewritten.
  std::filesystem::remove(path);
  require((std::ofstream(path) << bytes << std::flush).good(), "a scratch file can be written");
  return path;
}

void append_zeros(const std::string& path) {
  std::filesystem::resize_file(path, std::filesystem::file_size(path) + (2 << 20));
}

}  // namespace diemux::fuzz
