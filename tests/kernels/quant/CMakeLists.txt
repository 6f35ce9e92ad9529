diemux_test(quant_test diemux_quant)
