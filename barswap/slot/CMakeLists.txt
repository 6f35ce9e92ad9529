diemux_library(diemux_slot PRIVATE barswap)
