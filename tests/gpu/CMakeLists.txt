# Sanitizers cannot be linked statically, and their builds are too large for a bundle.
if(VRAMTRACE_SANITIZE)
  return()
endif()

# The samples' test once more, linked so that it runs on any Linux.
add_executable(samples_checker)
target_link_libraries(samples_checker PRIVATE sample_checks test_support GTest::gmock GTest::gtest_main)
target_link_options(samples_checker PRIVATE -s)
# conda-forge's GoogleTest is only a shared library, so that build's checker runs only where it was made.
if(NOT CMAKE_TOOLCHAIN_FILE MATCHES "/Conda.cmake$")
  target_link_options(samples_checker PRIVATE -static)
endif()

vramtrace_test(gpu_test SOURCES gpu_test.cpp DEPENDS product samples_checker LONG "*.Long*")
target_compile_definitions(gpu_test PRIVATE NVCC="${VRAMTRACE_NVCC}")

vramtrace_python_tests(archive_test.py CLASSES GpuArchive RealTraces)
