diemux_library(diemux_pipeline PUBLIC diemux_worker diemux_plan diemux_topology
  PRIVATE diemux_hub diemux_timing spdlog::spdlog)
