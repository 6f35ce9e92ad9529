diemux_test(api_test diemux_api diemux_work)
