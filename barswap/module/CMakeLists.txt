# The headers that user space shares with the module. The module itself is built by kbuild.
diemux_library(diemux_module_headers)
