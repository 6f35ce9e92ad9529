# The kernel modules, as SOURCE or SOURCE:VARIANT. A die loads each when it first needs it.

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/formats.h)
file(READ ${CMAKE_CURRENT_LIST_DIR}/formats.h formats_text)
string(REGEX MATCHALL " X\\([A-Z0-9_]+\\)" weight_modules "${formats_text}")
list(TRANSFORM weight_modules REPLACE " X\\((.*)\\)" "weights:\\1")

set(DIEMUX_CUDA_MODULES step exchange drafter probe experts rows sample matvec mixture
    ${weight_modules} attention:F16 attention:F32 attention:Q8_0
    general_attention:F16 general_attention:F32 general_attention:Q8_0
    delta_net:32 delta_net:64 delta_net:128)

# Sets module_name, module_source and module_variant for one entry of that list.
macro(diemux_parse_module entry)
  string(REGEX MATCH "^([^:]+):?(.*)" module_name ${entry})
  set(module_source ${PROJECT_SOURCE_DIR}/kernels/cuda/device/${CMAKE_MATCH_1}.cu)
  set(module_variant ${CMAKE_MATCH_2})
  string(REPLACE ":" "_" module_name ${entry})
endmacro()
