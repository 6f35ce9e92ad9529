diemux_library(diemux_bench PUBLIC diemux_launch PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog)
