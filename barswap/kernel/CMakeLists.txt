pkg_check_modules(KMOD REQUIRED IMPORTED_TARGET GLOBAL libkmod)
diemux_library(diemux_linux PRIVATE diemux_posix PkgConfig::KMOD)
