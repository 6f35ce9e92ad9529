pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
diemux_library(diemux_text PRIVATE diemux_gguf diemux_work PkgConfig::PCRE2 PkgConfig::UTF8PROC)
