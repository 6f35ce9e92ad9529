diemux_library(diemux_synth PUBLIC diemux_gguf PRIVATE diemux_layout Threads::Threads)
