diemux_test(jinja_test diemux_jinja)
