diemux_test(gates_test diemux_gates diemux_cpu)
