diemux_library(diemux_work)
