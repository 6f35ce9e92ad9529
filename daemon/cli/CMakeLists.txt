find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(diemux ${sources})
diemux_export_headers(diemux PRIVATE)
target_compile_options(diemux PRIVATE ${DIEMUX_WARNINGS})
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_DEFINITIONS DIEMUX_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -Os)
set_target_properties(diemux PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The commands are the top of the tree, so they may use every library.
get_property(libraries GLOBAL PROPERTY DIEMUX_LIBRARIES)
target_link_libraries(diemux PRIVATE ${libraries}
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog)
