diemux_library(diemux_timing PUBLIC diemux_ops)
