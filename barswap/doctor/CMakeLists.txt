diemux_library(diemux_doctor
  PUBLIC diemux_placement diemux_rig_state
  PRIVATE diemux_linux diemux_nvidia nlohmann_json::nlohmann_json)
