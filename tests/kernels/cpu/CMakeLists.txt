diemux_test(cpu_test diemux_cpu diemux_arch diemux_synth)
