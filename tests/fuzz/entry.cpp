// libFuzzer's entry points. Usage: fuzzer --TARGET CORPUS [libFuzzer's options]

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "tests/fuzz/target.h"

namespace {

const diemux::fuzz::Target* chosen = nullptr;

}  // namespace

// libFuzzer ignores arguments that begin with two dashes.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::vector<std::string> arguments(*argv, *argv + *argc);
  std::string names;
  for (const diemux::fuzz::Target* target : diemux::fuzz::kTargets) {
    const std::string flag = "--" + std::string(target->name);
    if (arguments.size() > 2 && arguments[1] == flag) chosen = target;
    names += " " + flag;
  }
  if (chosen == nullptr) {
    std::fprintf(stderr, "give one of%s, then a corpus folder or an input\n", names.c_str());
    std::exit(2);
  }
  if (!std::filesystem::is_directory(arguments[2])) return 0;
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream(arguments[2] + "/seed-" + std::to_string(++number)) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
