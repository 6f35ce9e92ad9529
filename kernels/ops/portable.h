#pragma once

// Marks a function that both the host and the GPU kernels compile.
#ifdef __CUDA__
#define DIEMUX_PORTABLE __attribute__((device, always_inline)) inline
#define DIEMUX_UNROLL _Pragma("unroll")
#else
#define DIEMUX_PORTABLE inline
#define DIEMUX_UNROLL
#endif
