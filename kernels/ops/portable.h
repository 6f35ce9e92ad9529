#pragma once

// Marks a function that both the host and the GPU kernels compile.
#ifdef __CUDA__
#define DIEMUX_PORTABLE __attribute__((device, always_inline)) inline
#else
#define DIEMUX_PORTABLE inline
#endif
