diemux_library(diemux_json PUBLIC nlohmann_json::nlohmann_json PRIVATE diemux_work)
