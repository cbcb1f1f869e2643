# Each CUDA sample is compiled once, since nvcc is slow, and linked three ways:
#
#   build/samples/shared/NAME            NVIDIA's shared runtime, which the simulator can replace
#   build/samples/static/NAME            NVIDIA's static runtime, for real GPUs only
#   build/samples/simulated-static/NAME  the simulator's static runtime

# `product` builds what running a sample needs: every target of these folders.
add_custom_target(product)
set(folders preload analyzer simulator)
list(TRANSFORM folders PREPEND ${PROJECT_SOURCE_DIR}/)
while(folders)
  list(POP_FRONT folders folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  if(targets)
    add_dependencies(product ${targets})
  endif()
  list(APPEND folders ${children})
endwhile()

if(NOT EXISTS "${VRAMTRACE_NVCC}")
  message(FATAL_ERROR "The samples need nvcc. Run scripts/setup to get it, "
                      "or configure with -DVRAMTRACE_TESTS=OFF.")
endif()

# nvcc on the PATH may be a wrapper script, so ask it for its toolkit and version.
execute_process(COMMAND ${VRAMTRACE_NVCC} --dryrun -E -x cu /dev/null ERROR_VARIABLE plan)
string(REGEX MATCH "#\\$ _HERE_=([^\n]*)" _ "${plan}")
cmake_path(GET CMAKE_MATCH_1 PARENT_PATH toolkit)
string(REGEX MATCH "__CUDACC_VER_MAJOR__=([0-9]+)" _ "${plan}")
set(major ${CMAKE_MATCH_1})
if(NOT major MATCHES "^1[23]$")
  message(FATAL_ERROR "The samples need the nvcc of CUDA 12 or 13, and ${VRAMTRACE_NVCC} is "
                      "neither. scripts/demo and scripts/test fetch and use one.")
endif()
find_library(runtime_shared libcudart.so.${major} HINTS ${toolkit} PATH_SUFFIXES lib64 lib
             NO_CACHE REQUIRED)
find_library(runtime_static libcudart_static.a HINTS ${toolkit} PATH_SUFFIXES lib64 lib
             NO_CACHE REQUIRED)
set(runtime_simulated-static simulated_cudart_static_${major})

add_custom_target(samples)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cuda/*.cu)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_custom_command(OUTPUT ${name}.o DEPENDS ${source} cuda/sample.h ../include/vramtrace.h
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${VRAMTRACE_NVCC} -g -std=c++17 -Xcompiler=-fPIE
            -I${PROJECT_SOURCE_DIR} -c ${source} -o ${name}.o
    COMMENT "Building CUDA sample ${name}")
  # Without a target of its own, Make would compile the object once for each link.
  add_custom_target(sample_${name}_object DEPENDS ${name}.o)

  foreach(linkage shared static simulated-static)
    set(target sample_${name}_${linkage})
    add_executable(${target} ${name}.o)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX OUTPUT_NAME ${name}
                          RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${linkage})
    target_link_libraries(${target} PRIVATE ${runtime_${linkage}} Threads::Threads ${CMAKE_DL_LIBS} rt)
    add_dependencies(${target} sample_${name}_object)
    add_dependencies(samples ${target})
  endforeach()
endforeach()
