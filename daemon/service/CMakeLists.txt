diemux_library(diemux_service PUBLIC diemux_config diemux_engine diemux_grammar diemux_launch
               PRIVATE spdlog::spdlog)
