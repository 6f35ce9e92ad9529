pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
diemux_library(diemux_jinja PUBLIC diemux_json PRIVATE diemux_work PkgConfig::UTF8PROC)
