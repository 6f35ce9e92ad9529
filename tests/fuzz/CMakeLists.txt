# scripts/fuzz builds the fuzzer. An ordinary build runs the seeds, so that the targets stay alive.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
add_library(fuzz_targets OBJECT ${sources})
target_compile_options(fuzz_targets PRIVATE ${DIEMUX_WARNINGS} -O0)
target_include_directories(fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_targets PUBLIC fmt::fmt diemux_arch diemux_convert diemux_grammar
                      diemux_jinja diemux_synth diemux_work)

if(DIEMUX_FUZZ)
  # The request parsers' library depends on the whole daemon, and these files do not.
  set(parser api/anthropic/parser.cpp api/anthropic/printer.cpp api/choice.cpp api/client_work.cpp
      api/dialect.cpp api/fields.cpp api/llama/infill.cpp api/llama/tokens.cpp api/mask_thread.cpp
      api/ollama/parser.cpp api/ollama/printer.cpp api/openai/conversation.cpp
      api/openai/logprobs.cpp api/openai/openai.cpp api/openai/parser.cpp api/openai/printer.cpp
      api/openai/tools.cpp api/passages.cpp api/prepare.cpp api/printing.cpp api/prompt.cpp
      api/reading.cpp api/responses/parser.cpp api/responses/printer.cpp api/steering.cpp
      service/infill.cpp service/language.cpp)
  list(TRANSFORM parser PREPEND ${PROJECT_SOURCE_DIR}/daemon/)
  add_executable(fuzzer ${parser})
  target_compile_options(fuzzer PRIVATE -O0)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
else()
  add_executable(fuzz_seeds_test seeds_test.cpp)
  target_compile_options(fuzz_seeds_test PRIVATE ${DIEMUX_WARNINGS} -O0)
  target_link_libraries(fuzz_seeds_test PRIVATE fuzz_targets diemux_api GTest::gtest_main)
  set_target_properties(fuzz_seeds_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                        ${PROJECT_BINARY_DIR}/bin)
  gtest_discover_tests(fuzz_seeds_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300 LABELS fuzz)
endif()
