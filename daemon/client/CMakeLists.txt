find_package(CURL REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

diemux_library(diemux_client PUBLIC nlohmann_json::nlohmann_json
               PRIVATE diemux_hub CURL::libcurl PkgConfig::libedit)
# The JSON library is slow to optimize.
target_compile_options(diemux_client PRIVATE -O1)
