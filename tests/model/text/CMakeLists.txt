diemux_test(text_test diemux_text)
