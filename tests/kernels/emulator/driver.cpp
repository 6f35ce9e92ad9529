// The driver calls that diemux makes, for emulated K80 dies. Work is done as it is queued.
//
//   CUDA_EMULATOR_FAIL=CALL:CODE   makes cuInit, cuModuleLoadData or cuMemAlloc fail
//   CUDA_EMULATOR_FAIL=cubin:CODE  refuses machine code, and takes PTX in its place
//   CUDA_EMULATOR_GPUS=N           how many dies there are (1)

#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/kernels/emulator/device.h"

namespace {

namespace device = diemux::emulator::device;
using diemux::emulator::Shape;
using Clock = std::chrono::steady_clock;

struct Node {
  CUfunction kernel;
  Shape shape;
  std::vector<char> argument;
};
using Graph = std::vector<Node>;

// A context never ends, so what it holds must outlast the leak check at exit.
auto& allocations = *new std::map<CUdeviceptr, std::size_t>;
auto& graphs = *new std::set<Graph*>;
std::size_t allocated_bytes = 0;
CUresult stream_error = CUDA_SUCCESS;
// The device's last failure, and its own words for it.
CUresult explained_error = CUDA_SUCCESS;
auto& explanation = *new std::string;

// An allocation that another process may map, by way of /proc.
struct Export {
  pid_t process;
  int file;
  std::size_t bytes;
};
auto& exports = *new std::map<CUdeviceptr, Export>;

template <typename Call>
CUresult attempt(CUresult failure, Call call) {
  try {
    return call();
  } catch (const std::runtime_error& error) {
    explanation = error.what();
    return explained_error = failure;
  }
}

CUresult planted_result(const std::string& call) {
  const char* plan = std::getenv("CUDA_EMULATOR_FAIL");
  if (plan == nullptr || !std::string(plan).starts_with(call + ":")) return CUDA_SUCCESS;
  return static_cast<CUresult>(std::stoi(plan + call.size() + 1));
}

// Refuses what a K80 would.
CUresult add_node(Graph& graph, CUfunction kernel, const Shape& shape, void** arguments) {
  if (shape.threads == 0 || shape.threads % 32 != 0 ||
      device::resident_blocks(kernel, shape.threads, shape.shared_bytes) == 0 ||
      shape.blocks[0] == 0 || shape.blocks[1] - 1 >= 65535 || shape.blocks[2] - 1 >= 65535) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const char* argument = static_cast<const char*>(arguments[0]);
  graph.push_back({kernel, shape, {argument, argument + device::argument_bytes(kernel)}});
  return CUDA_SUCCESS;
}

CUresult run(const Graph& graph) {
  for (const Node& node : graph) {
    if (stream_error != CUDA_SUCCESS) break;
    stream_error = attempt(CUDA_ERROR_LAUNCH_FAILED, [&] {
      device::run(node.kernel, node.shape, node.argument.data());
      return CUDA_SUCCESS;
    });
  }
  return CUDA_SUCCESS;
}

template <typename T, typename Value>
CUresult give(T* result, Value value) {
  *result = reinterpret_cast<T>(value);
  return CUDA_SUCCESS;
}

template <typename T>
CUresult set(T* result, T value) {
  *result = value;
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return CUDA_SUCCESS;
}

void* host(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);
}

}  // namespace

CUresult cuInit(unsigned) {
  return planted_result("cuInit");
}
CUresult cuGetErrorName(CUresult, const char** name) {
  return set(name, "EMULATED");
}
CUresult cuGetErrorString(CUresult error, const char** text) {
  return set(text, error == explained_error ? explanation.c_str() : "an emulated error");
}

CUresult cuDeviceGetCount(int* count) {
  const char* wanted = std::getenv("CUDA_EMULATOR_GPUS");
  return set(count, wanted != nullptr ? std::stoi(wanted) : 1);
}
CUresult cuDeviceGet(CUdevice* die, int ordinal) {
  return set(die, ordinal);
}
CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice) {
  return set(bytes, device::vram_bytes());
}
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "Emulated K80");
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice die) {
  std::snprintf(id, length, "0000:%02X:00.0", 0xA + die);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice die) {
  return set(uuid, CUuuid{{static_cast<char>(die)}});
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return set(value, 13);
  if (attribute == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE) return set(value, 1536 << 10);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return set(value, 3);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return set(value, 7);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuCtxCreate(CUcontext* context, unsigned, CUdevice) {
  stream_error = CUDA_SUCCESS;
  return give(context, &allocations);
}
CUresult cuCtxSetCacheConfig(CUfunc_cache) {
  return CUDA_SUCCESS;
}
CUresult cuCtxSetSharedMemConfig(CUsharedconfig) {
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  if (const CUresult planted = planted_result("cuMemAlloc")) return planted;
  if (bytes > device::vram_bytes() - allocated_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  return attempt(CUDA_ERROR_OUT_OF_MEMORY, [&] {
    give(address, device::allocate(bytes));
    allocated_bytes += allocations[*address] = bytes;
    return CUDA_SUCCESS;
  });
}
CUresult cuMemFree(CUdeviceptr address) {
  const auto found = allocations.extract(address);
  if (found.empty()) return CUDA_ERROR_INVALID_VALUE;
  allocated_bytes -= found.mapped();
  device::release(host(address));
  return CUDA_SUCCESS;
}
CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = device::vram_bytes() - allocated_bytes;
  return set(total, device::vram_bytes());
}
CUresult cuMemHostRegister(void* memory, std::size_t bytes, unsigned) {
  device::share_host(memory, bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned) {
  return give(address, memory);
}
CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  if (!allocations.contains(address)) return CUDA_ERROR_INVALID_VALUE;
  if (!exports.contains(address)) {
    const Export made{getpid(), memfd_create("inbox", 0), allocations[address]};
    if (write(made.file, host(address), made.bytes) < 0 ||
        mmap(host(address), made.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, made.file,
             0) == MAP_FAILED) {
      return CUDA_ERROR_MAP_FAILED;
    }
    exports[address] = made;
  }
  return copy(handle, &exports[address], sizeof(Export));
}
CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned) {
  Export other{};
  copy(&other, &handle, sizeof other);
  if (other.process == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  const std::string path =
      "/proc/" + std::to_string(other.process) + "/fd/" + std::to_string(other.file);
  const int file = open(path.c_str(), O_RDWR);
  void* memory = mmap(nullptr, other.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) return CUDA_ERROR_INVALID_HANDLE;
  device::share_host(memory, other.bytes);
  return give(address, memory);
}
CUresult cuIpcCloseMemHandle(CUdeviceptr) {
  return CUDA_SUCCESS;
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream) {
  return copy(host(to), host(from), bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream) {
  return copy(to, host(from), bytes);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream) {
  return copy(host(to), from, bytes);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream) {
  device::fill(host(to), value, bytes);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (const CUresult planted = planted_result("cuModuleLoadData")) return planted;
  // A K80 must be given machine code.
  const bool is_cubin = std::memcmp(image, "\177ELF", 4) == 0;
  const CUresult refusal = planted_result("cubin");
  if (is_cubin && refusal != CUDA_SUCCESS) return refusal;
  if (!is_cubin && refusal == CUDA_SUCCESS) return CUDA_ERROR_INVALID_IMAGE;
  return attempt(CUDA_ERROR_INVALID_IMAGE,
                 [&] { return give(module, device::load_module(image)); });
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return attempt(CUDA_ERROR_INVALID_IMAGE, [&] {
    void* kernel = const_cast<void*>(device::find_kernel(module, name));
    return kernel != nullptr ? give(function, kernel) : CUDA_ERROR_NOT_FOUND;
  });
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction kernel, int threads,
                                                     std::size_t shared_bytes) {
  return set<int>(blocks, device::resident_blocks(kernel, threads, shared_bytes));
}
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned, unsigned, unsigned shared_bytes, CUstream, void** arguments,
                        void**) {
  Graph graph;
  const CUresult added = add_node(graph, function, {{x, y, z}, threads, shared_bytes}, arguments);
  return added == CUDA_SUCCESS ? run(graph) : added;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return give(stream, &stream_error);
}
CUresult cuStreamQuery(CUstream) {
  return stream_error;
}
CUresult cuStreamSynchronize(CUstream) {
  return stream_error;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return give(event, new Clock::time_point);
}
CUresult cuEventRecord(CUevent event, CUstream) {
  return set(reinterpret_cast<Clock::time_point*>(event), Clock::now());
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  const auto elapsed =
      *reinterpret_cast<Clock::time_point*>(end) - *reinterpret_cast<Clock::time_point*>(start);
  return set(milliseconds, std::chrono::duration<float, std::milli>(elapsed).count());
}
CUresult cuEventDestroy(CUevent event) {
  delete reinterpret_cast<Clock::time_point*>(event);
  return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  return give(graph, *graphs.insert(new Graph).first);
}
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*,
                              std::size_t dependencies, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  Graph& nodes = *reinterpret_cast<Graph*>(graph);
  // Nodes run in order here, which is right only for a chain.
  if (dependencies != (nodes.empty() ? 0 : 1)) return CUDA_ERROR_NOT_SUPPORTED;
  give(node, graph);
  return add_node(nodes, kernel->func,
                  {{kernel->gridDimX, kernel->gridDimY, kernel->gridDimZ},
                   kernel->blockDimX,
                   kernel->sharedMemBytes},
                  kernel->kernelParams);
}
CUresult cuGraphInstantiate(CUgraphExec* copy, CUgraph graph, CUgraphNode*, char*, std::size_t) {
  return give(copy, *graphs.insert(new Graph(*reinterpret_cast<Graph*>(graph))).first);
}
CUresult cuGraphUpload(CUgraphExec, CUstream) {
  return CUDA_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream) {
  return run(*reinterpret_cast<Graph*>(graph));
}
CUresult cuGraphDestroy(CUgraph graph) {
  if (graphs.erase(reinterpret_cast<Graph*>(graph)) == 0) return CUDA_ERROR_INVALID_VALUE;
  delete reinterpret_cast<Graph*>(graph);
  return CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec graph) {
  return cuGraphDestroy(reinterpret_cast<CUgraph>(graph));
}
