diemux_test(http_test diemux_http Threads::Threads)
