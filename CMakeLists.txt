cmake_minimum_required(VERSION 3.22)
project(vramtrace VERSION 0.1.0 LANGUAGES C CXX)

option(VRAMTRACE_WERROR "Treat compiler warnings as errors" OFF)
option(VRAMTRACE_TESTS "Build the samples, tests and benchmarks" ON)
option(VRAMTRACE_UNITY "Compile each folder as one unit: faster from clean, slower after an edit" OFF)
set(VRAMTRACE_SANITIZE "" CACHE STRING "Sanitizers for all but the simulator, as in address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the layout of an installation, so the program finds its libraries in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<BOOL:${VRAMTRACE_WERROR}>:-Werror>)
# GCC 12 reports overlapping copies inside std::string that cannot happen (GCC bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
include(cmake/Prerequisites.cmake)
include(cmake/Cuda.cmake)

# It stands for NVIDIA's libraries, which no sanitizer sees into either.
add_subdirectory(simulator)

if(VRAMTRACE_SANITIZE)
  add_compile_options(-fsanitize=${VRAMTRACE_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${VRAMTRACE_SANITIZE})
  add_compile_definitions(SANITIZED)
endif()

add_subdirectory(proto)
add_subdirectory(preload)
add_subdirectory(analyzer)
add_subdirectory(python)
include(cmake/Install.cmake)

if(VRAMTRACE_TESTS)
  enable_testing()
  add_subdirectory(samples)
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()

if(VRAMTRACE_UNITY)
  include(cmake/Unity.cmake)
endif()
