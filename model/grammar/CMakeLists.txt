find_package(Boost 1.74 CONFIG REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

diemux_library(diemux_grammar PUBLIC diemux_chat
               PRIVATE diemux_work Boost::headers PkgConfig::UTF8PROC Threads::Threads)
