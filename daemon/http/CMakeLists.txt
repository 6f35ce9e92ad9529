find_package(Boost 1.74 CONFIG REQUIRED)

diemux_library(diemux_http PUBLIC diemux_posix PRIVATE Boost::headers spdlog::spdlog Threads::Threads)
# Beast is slow to optimize, and is not where the time goes.
target_compile_options(diemux_http PRIVATE -O1)
