diemux_library(diemux_ops PUBLIC diemux_quant)
