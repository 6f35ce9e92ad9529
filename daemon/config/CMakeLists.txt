pkg_check_modules(tomlplusplus REQUIRED IMPORTED_TARGET tomlplusplus)

diemux_library(diemux_config PUBLIC diemux_launch PRIVATE PkgConfig::tomlplusplus)
