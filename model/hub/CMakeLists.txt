diemux_library(diemux_hub PUBLIC diemux_gguf)
