diemux_library(diemux_die PUBLIC diemux_ops)
