add_executable(matrix_bench matrix_bench.cpp)
target_compile_options(matrix_bench PRIVATE ${DIEMUX_WARNINGS})
target_link_libraries(matrix_bench PRIVATE diemux_cuda fmt::fmt)
set_target_properties(matrix_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
