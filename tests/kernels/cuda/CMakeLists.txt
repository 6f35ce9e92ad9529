diemux_test(cuda_test diemux_cuda diemux_cpu diemux_selftest ${CMAKE_DL_LIBS})
add_dependencies(cuda_test cuda_emulator)
