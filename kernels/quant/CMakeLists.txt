diemux_library(diemux_quant)
# The block loops are several times faster vectorized.
target_compile_options(diemux_quant PRIVATE -O3)
