// A die that runs the kernels' source, which is compiled into this library.

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#include "tests/kernels/emulator/device.h"
#include "tests/kernels/emulator/threads.h"

namespace diemux::emulator::device {

std::size_t vram_bytes() {
  return kK80VramBytes;
}
void* allocate(std::size_t bytes) {
  // As on a GPU, a large allocation has pages of its own.
  const std::size_t alignment = bytes < (1 << 20) ? 256 : 4096;
  return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}
void release(void* memory) {
  std::free(memory);
}
void fill(void* memory, unsigned char value, std::size_t bytes) {
  std::memset(memory, value, bytes);
}
void share_host(void* /*memory*/, std::size_t /*bytes*/) {}

void* load_module(const void* /*cubin*/) {
  return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
}
const void* find_kernel(void* module, const char* name) {
  return dlsym(module, (std::string("kernel_") + name).c_str());
}
std::size_t argument_bytes(const void* kernel) {
  return static_cast<const Kernel*>(kernel)->argument_bytes;
}
std::uint32_t resident_blocks(const void* kernel, std::uint32_t threads, std::size_t shared_bytes) {
  return threads <= static_cast<const Kernel*>(kernel)->max_threads && shared_bytes <= 48 << 10;
}
void run(const void* kernel, const Shape& shape, const void* argument) {
  if (!run_grid(*static_cast<const Kernel*>(kernel), shape, argument)) {
    throw std::runtime_error("a warp's lanes parted at a barrier, or shared memory was overrun");
  }
}

}  // namespace diemux::emulator::device
