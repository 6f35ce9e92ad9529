add_library(mock_nvml SHARED mock_nvml.c)
target_compile_options(mock_nvml PRIVATE ${DIEMUX_WARNINGS})
set_target_properties(mock_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock_nvml)
