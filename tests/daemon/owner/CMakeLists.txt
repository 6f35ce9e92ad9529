diemux_test(owner_test diemux_owner)
