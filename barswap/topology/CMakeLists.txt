pkg_check_modules(PCI REQUIRED IMPORTED_TARGET GLOBAL libpci>=3.8)
diemux_library(diemux_topology PRIVATE diemux_linux PkgConfig::PCI)
