find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

diemux_library(diemux_hub PUBLIC diemux_gguf PRIVATE diemux_arch diemux_convert CURL::libcurl
               OpenSSL::Crypto nlohmann_json::nlohmann_json)
