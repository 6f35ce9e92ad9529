diemux_library(diemux_plan PUBLIC diemux_arch)
