diemux_test(gguf_test diemux_gguf)
