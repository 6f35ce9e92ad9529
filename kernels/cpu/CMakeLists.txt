diemux_library(diemux_cpu PUBLIC diemux_die)
