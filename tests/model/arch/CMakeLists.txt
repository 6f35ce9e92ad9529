diemux_test(arch_test diemux_arch)
