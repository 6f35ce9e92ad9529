diemux_library(diemux_engine PUBLIC diemux_ops diemux_pipeline Threads::Threads)
