diemux_library(diemux_text)
