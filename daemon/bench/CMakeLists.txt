diemux_library(diemux_bench PUBLIC diemux_launch PRIVATE diemux_chat diemux_json diemux_text
  nlohmann_json::nlohmann_json spdlog::spdlog)
