diemux_test(ranks_test rank_play diemux_cuda diemux_cpu ${CMAKE_DL_LIBS})
add_dependencies(ranks_test cuda_emulator)
