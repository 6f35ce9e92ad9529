add_executable(text_probe main.cpp)
target_compile_options(text_probe PRIVATE ${DIEMUX_WARNINGS} -O1)
target_link_libraries(text_probe PRIVATE diemux_api diemux_gguf diemux_grammar diemux_jinja)
set_target_properties(text_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
