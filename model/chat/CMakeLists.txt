diemux_library(diemux_chat PUBLIC diemux_text nlohmann_json::nlohmann_json PRIVATE diemux_jinja)
