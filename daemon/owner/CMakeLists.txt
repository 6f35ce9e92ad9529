diemux_library(diemux_owner PUBLIC diemux_protocol diemux_slot PRIVATE spdlog::spdlog)
