diemux_library(diemux_cpu PUBLIC diemux_die PRIVATE Threads::Threads)
# -O3 vectorizes the element-wise loops. It reorders no sum, so the results stay the same.
target_compile_options(diemux_cpu PRIVATE -O3)
