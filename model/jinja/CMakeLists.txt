pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
diemux_library(diemux_jinja PUBLIC nlohmann_json::nlohmann_json PRIVATE PkgConfig::UTF8PROC)
