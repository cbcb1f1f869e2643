find_package(GTest REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

set(VRAMTRACE_TORCH_PYTHON ${VRAMTRACE_CACHE}/torch-cu13/bin/python CACHE FILEPATH
    "A Python with a CUDA build of PyTorch; the variable of this name overrides it at test time")

# Reading GoogleTest's and the JSON library's headers is half of a test's compile time. A unity build
# reads them seldom anyway, and clang-tidy could not use GCC's precompiled ones.
function(share_test_headers name)
  if(VRAMTRACE_UNITY)
    return()
  endif()
  if(TARGET test_headers)
    target_precompile_headers(${name} REUSE_FROM test_headers)
    return()
  endif()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/tests/test_headers.cpp CONTENT "")
  add_executable(test_headers ${PROJECT_BINARY_DIR}/tests/test_headers.cpp)
  target_compile_options(test_headers PRIVATE -O0)
  target_link_libraries(test_headers PRIVATE test_support GTest::gmock GTest::gtest_main)
  target_precompile_headers(test_headers PRIVATE <gmock/gmock.h> <gtest/gtest.h> <nlohmann/json.hpp>)
  share_test_headers(${name})
endfunction()

# vramtrace_test(NAME SOURCES file... [LIBRARIES target...] [DEPENDS target...] [LABELS label...]
#                [LONG filter])
# Tests labelled "long", and those that match the GoogleTest filter, run only under scripts/test-long.
function(vramtrace_test name)
  cmake_parse_arguments(arg "" "LONG" "SOURCES;LIBRARIES;DEPENDS;LABELS" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE test_support GTest::gmock GTest::gtest_main ${arg_LIBRARIES})
  share_test_headers(${name})
  if(arg_DEPENDS)
    add_dependencies(${name} ${arg_DEPENDS})
  endif()
  set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  gtest_discover_tests(${name} ${discovery} TEST_FILTER "*-${arg_LONG}"
                       PROPERTIES TIMEOUT 600 LABELS "${arg_LABELS}")
  if(arg_LONG)
    gtest_discover_tests(${name} ${discovery} TEST_FILTER ${arg_LONG} PROPERTIES TIMEOUT 1800 LABELS long)
  endif()
endfunction()

# vramtrace_python_tests(SCRIPT CLASSES class... [LABELS label...])
# Each class of unittest is one test. It may import tests/support/scratch.py.
function(vramtrace_python_tests script)
  cmake_parse_arguments(arg "" "" "CLASSES;LABELS" ${ARGN})
  set(variables BUILD_DIR=${PROJECT_BINARY_DIR} CACHE_DIR=${VRAMTRACE_CACHE}
      TORCH_PYTHON=${VRAMTRACE_TORCH_PYTHON} PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)
  foreach(class ${arg_CLASSES})
    add_test(NAME ${class} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${class})
    set_tests_properties(${class} PROPERTIES TIMEOUT 600 LABELS "${arg_LABELS}"
                         ENVIRONMENT "${variables}")
  endforeach()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(directory ${suite} DIRECTORY)
  add_subdirectory(${directory})
endforeach()
