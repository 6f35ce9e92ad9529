diemux_library(diemux_slot)
