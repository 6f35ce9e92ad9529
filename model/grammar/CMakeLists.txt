set(xgrammar ${DIEMUX_SOURCES}/xgrammar)
if(NOT EXISTS ${xgrammar}/cpp)
  message(FATAL_ERROR "xgrammar's source is not in '${xgrammar}'. scripts/build fetches it.")
endif()

# Its files share heavy headers, so they compile several times faster in groups.
file(GLOB core ${xgrammar}/cpp/*.cc ${xgrammar}/cpp/support/*.cc)
file(GLOB dialects ${xgrammar}/cpp/converter_ext/*.cc)
add_library(xgrammar OBJECT ${core} ${dialects})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${core} PROPERTIES UNITY_GROUP core)
set_source_files_properties(${dialects} PROPERTIES UNITY_GROUP dialects)
target_compile_options(xgrammar PRIVATE -O1 -w)
# schema.cpp receives its warnings and errors.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0
  XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_include_directories(xgrammar SYSTEM
  PUBLIC ${xgrammar}/include ${xgrammar}/3rdparty/dlpack/include
  PRIVATE ${xgrammar}/3rdparty/picojson)

diemux_library(diemux_grammar PUBLIC diemux_chat PRIVATE xgrammar Threads::Threads)
