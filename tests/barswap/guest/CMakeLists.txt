# Programs that tests/e2e/test_board_*.py run inside QEMU.
foreach(program patterns misuse)
  add_executable(guest_${program} ${program}.c)
  target_compile_options(guest_${program} PRIVATE ${DIEMUX_WARNINGS})
  target_link_libraries(guest_${program} PRIVATE barswap)
  set_target_properties(guest_${program} PROPERTIES
    OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/guest)
endforeach()
