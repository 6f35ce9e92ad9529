diemux_library(diemux_arch PUBLIC diemux_gguf diemux_ops PRIVATE diemux_die)
