find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

diemux_library(diemux_api PUBLIC diemux_http diemux_json diemux_service
               PRIVATE diemux_logging diemux_work OpenSSL::Crypto spdlog::spdlog)
# The JSON library is slow to optimize.
target_compile_options(diemux_api PRIVATE -O1)
target_compile_definitions(diemux_api PRIVATE DIEMUX_VERSION="${PROJECT_VERSION}")
