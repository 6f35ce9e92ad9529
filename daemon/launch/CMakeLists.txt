diemux_library(diemux_launch PUBLIC diemux_engine diemux_pipeline diemux_hub
  PRIVATE diemux_cpu $<TARGET_NAME_IF_EXISTS:diemux_cuda> diemux_nvidia diemux_owner
          diemux_rig_state diemux_sim spdlog::spdlog)
