diemux_test(hub_test diemux_hub)
