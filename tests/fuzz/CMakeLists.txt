add_library(fuzz_parts STATIC bundle.cpp exercise.cpp mutator.cpp)
target_compile_definitions(fuzz_parts PRIVATE STORED_DIR="${PROJECT_SOURCE_DIR}/tests/stored")
target_compile_options(fuzz_parts PRIVATE -O1)
target_link_libraries(fuzz_parts PUBLIC trace_builder PRIVATE vramtrace_schema)

vramtrace_test(untrusted_test SOURCES untrusted_test.cpp LIBRARIES fuzz_parts DEPENDS product)

if(VRAMTRACE_SANITIZE MATCHES fuzzer)
  # Only the product's branches should guide the fuzzer.
  target_compile_options(fuzz_parts PRIVATE -fno-sanitize=fuzzer-no-link)
  add_executable(fuzz_reader fuzz_reader.cpp)
  target_link_libraries(fuzz_reader PRIVATE fuzz_parts)
  target_link_options(fuzz_reader PRIVATE -fsanitize=fuzzer)
endif()
