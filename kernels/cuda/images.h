#pragma once

namespace diemux::kernels::cuda {

// One embedded module, as PTX for any GPU and as machine code for sm_37.
struct Image {
  const char* name;
  const char* ptx;
  const void* cubin;
};

// Ends with an entry whose name is null.
extern "C" const Image diemux_cuda_images[];

}  // namespace diemux::kernels::cuda
