# build/libbarswap.a, in plain C so that rig programs link it with nothing else.
add_library(barswap STATIC barswap.c)
target_compile_options(barswap PRIVATE ${DIEMUX_WARNINGS})
target_link_libraries(barswap PRIVATE diemux_module_headers)
set_target_properties(barswap PROPERTIES
  POSITION_INDEPENDENT_CODE ON ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Existing programs fix the header's name, so it lives one folder up.
set(root ${PROJECT_BINARY_DIR}/include/barswap)
file(MAKE_DIRECTORY ${root}/barswap)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/barswap/barswap.h ${root}/barswap/barswap.h SYMBOLIC)
target_include_directories(barswap PUBLIC ${root})
