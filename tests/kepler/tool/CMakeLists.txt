diemux_library(kepler_tool PUBLIC diemux_cuda diemux_selftest kepler_driver kepler_timing
               PRIVATE diemux_arch rank_play nlohmann_json::nlohmann_json)
target_include_directories(kepler_tool SYSTEM PRIVATE ${DIEMUX_CUDA_INCLUDE})
