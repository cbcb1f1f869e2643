# The stand-in libraries, under NVIDIA's sonames, beside the audit library that swaps them in.

set(folder lib/vramtrace/simulator)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
set(nvidia ${VRAMTRACE_cuda_h_DIR})

# NVIDIA's libraries have no debug info, so the stand-ins' frames must not look like source either.
add_compile_options(-g0 -fno-semantic-interposition -fno-strict-aliasing)
add_compile_definitions(CUDA_ENABLE_DEPRECATED)
include_directories(${CMAKE_CURRENT_BINARY_DIR})
link_libraries(cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
add_custom_target(simulator ALL)

function(error_names output header pattern)
  file(STRINGS ${header} names REGEX "^ +${pattern}[A-Za-z_0-9]* += *[0-9]")
  string(REGEX MATCHALL " ${pattern}[A-Za-z_0-9]* +=" names "${names}")
  list(TRANSFORM names REPLACE " ([A-Za-z_0-9]+) +=" "ERROR(\\1)")
  list(JOIN names "\n" names)
  file(CONFIGURE OUTPUT ${output} CONTENT "${names}\n")
endfunction()
error_names(driver_errors.inc ${nvidia}/cuda.h "CUDA_(SUCCESS|ERROR_)")
error_names(runtime_errors.inc ${nvidia}/driver_types.h "cuda(Success|Error)")
error_names(cupti_errors.inc ${VRAMTRACE_cupti_h_DIR}/cupti_result.h "CUPTI_(SUCCESS|ERROR_)")

# generate_exports(NAME OBJECTS target... LIST file ERROR code [HEADERS file...])
# Makes the object library NAME, with the exports that OBJECTS lack. See exports.cmake.
function(generate_exports name)
  cmake_parse_arguments(arg "" "LIST;ERROR" "OBJECTS;HEADERS" ${ARGN})
  list(TRANSFORM arg_OBJECTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  list(JOIN arg_HEADERS "|" headers)
  add_custom_command(
    OUTPUT ${name}.cpp
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<JOIN:${objects},|>" "-DHEADERS=${headers}"
            -DLIST=${CMAKE_CURRENT_SOURCE_DIR}/${arg_LIST} -DERROR=${arg_ERROR} -DOUTPUT=${name}.cpp
            -P ${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake
    DEPENDS exports.cmake ${arg_LIST} ${arg_OBJECTS} ${objects}
    VERBATIM)
  add_library(${name} OBJECT ${name}.cpp)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# stand_in(STEM MAJOR PREFIX pattern [VERSIONED] OBJECTS target...) links libSTEM.so.MAJOR.
function(stand_in stem major)
  cmake_parse_arguments(arg "VERSIONED" "" "PREFIX;OBJECTS" ${ARGN})
  set(target simulated_${stem}_${major})
  if(arg_VERSIONED)
    set(version lib${stem}.so.${major})
  endif()
  list(JOIN arg_PREFIX "*; " globals)
  file(CONFIGURE OUTPUT ${target}.map CONTENT "${version} { global: ${globals}*; local: *; };\n")
  add_library(${target} SHARED)
  target_link_libraries(${target} PRIVATE ${arg_OBJECTS})
  # Jobs bring their own libstdc++. With -Bsymbolic no call between two exports can be interposed.
  target_link_options(${target} PRIVATE -static-libstdc++
    "LINKER:-Bsymbolic,-z,defs,-z,nodelete,--gc-sections,--strip-debug"
    "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${stem} SUFFIX .so.${major})
  add_dependencies(simulator ${target})
  install(TARGETS ${target} DESTINATION ${folder})
endfunction()

add_library(vramtrace-audit MODULE audit/audit.cpp)
target_compile_options(vramtrace-audit PRIVATE -fno-exceptions)
target_link_options(vramtrace-audit PRIVATE LINKER:--as-needed)

add_library(sim_machine OBJECT machine/machine.cpp machine/settings.cpp)
add_library(sim_client OBJECT common/client.cpp)

add_executable(simulator_ledger machine/print_ledger.cpp)
target_link_libraries(simulator_ledger PRIVATE sim_machine)
target_link_options(simulator_ledger PRIVATE -static-libstdc++)
set_target_properties(simulator_ledger PROPERTIES OUTPUT_NAME ledger)
add_dependencies(simulator vramtrace-audit simulator_ledger)
install(TARGETS vramtrace-audit simulator_ledger DESTINATION ${folder})
add_subdirectory(guard)

add_library(sim_driver OBJECT
  driver/arrays.cpp driver/capture.cpp driver/contents.cpp driver/contexts.cpp driver/copies.cpp
  driver/cubin.cpp driver/devices.cpp driver/driver.cpp driver/entry_points.cpp driver/events.cpp
  driver/external_memory.cpp driver/graphs.cpp driver/green_contexts.cpp driver/ipc.cpp
  driver/kernels.cpp driver/memory.cpp driver/multicast.cpp driver/pools.cpp
  driver/sparse_arrays.cpp driver/streams.cpp driver/virtual_memory.cpp
  pytorch/caveats.cpp pytorch/elementwise.cpp pytorch/moving.cpp pytorch/observer.cpp
  pytorch/operands.cpp pytorch/python.cpp pytorch/rules.cpp pytorch/sizes.cpp)
generate_exports(sim_driver_exports OBJECTS sim_driver LIST driver/exports.txt ERROR 801
                 HEADERS ${nvidia}/cudaTypedefs.h)
stand_in(cuda 1 PREFIX cu OBJECTS sim_driver sim_driver_exports sim_machine)

add_library(sim_nvml OBJECT nvml/nvml.cpp)
generate_exports(sim_nvml_exports OBJECTS sim_nvml LIST nvml/exports.txt ERROR 3
                 HEADERS ${VRAMTRACE_nvml_h_DIR}/nvml.h)
stand_in(nvidia-ml 1 PREFIX nvml OBJECTS sim_nvml sim_nvml_exports sim_machine)

# The runtime is compiled twice, because the static one hides its symbols, as NVIDIA's does.
foreach(form shared static)
  set(common sim_runtime_${form})
  add_library(${common} OBJECT common/client.cpp runtime/copies.cpp runtime/devices.cpp
              runtime/kernels.cpp runtime/memory.cpp runtime/streams.cpp)
  foreach(major 12 13)
    set(own ${common}_${major})
    add_library(${own} OBJECT runtime/cuda${major}.cpp)
    generate_exports(${own}_exports OBJECTS ${common} ${own} LIST runtime/exports.txt ERROR 801
                     HEADERS ${nvidia}/cuda_runtime_api.h)
    set(parts ${common} ${own} ${own}_exports)
    if(form STREQUAL "shared")
      stand_in(cudart ${major} VERSIONED PREFIX cuda __cuda OBJECTS ${parts})
      continue()
    endif()
    set_target_properties(${parts} PROPERTIES CXX_VISIBILITY_PRESET hidden
                          EXPORT_COMPILE_COMMANDS OFF)
    set(archive simulated_cudart_static_${major})
    list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
    add_library(${archive} STATIC ${parts})
    set_target_properties(${archive} PROPERTIES OUTPUT_NAME cudart_static
                          ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder}/static-${major})
    add_dependencies(simulator ${archive})
    install(TARGETS ${archive} DESTINATION ${folder}/static-${major})
  endforeach()
endforeach()

# Each of these has its own copy of the client, as each of NVIDIA's has its own static runtime.
add_library(sim_library OBJECT common/library.cpp)
set(client sim_client sim_library)

add_library(sim_cupti OBJECT cupti/cupti.cpp)
set(cupti_headers activity callbacks events metrics profiler_target result target version)
list(TRANSFORM cupti_headers REPLACE ".+" "${VRAMTRACE_cupti_h_DIR}/cupti_\\0.h")
generate_exports(sim_cupti_exports OBJECTS sim_cupti LIST cupti/exports.txt ERROR 27
                 HEADERS ${cupti_headers})

foreach(major 12 13)
  stand_in(cupti ${major} VERSIONED PREFIX cupti OBJECTS sim_cupti sim_cupti_exports sim_client)
  add_library(sim_cublas_${major} OBJECT cublas/cublas.cpp)
  add_library(sim_cublas_lt_${major} OBJECT cublas/cublas_lt.cpp)
  target_compile_definitions(sim_cublas_${major} PRIVATE CUBLAS_MAJOR=${major})
  target_compile_definitions(sim_cublas_lt_${major} PRIVATE CUBLAS_MAJOR=${major})
  stand_in(cublas ${major} VERSIONED PREFIX cublas
           OBJECTS sim_cublas_${major} sim_cublas_exports ${client})
  stand_in(cublasLt ${major} VERSIONED PREFIX cublasLt
           OBJECTS sim_cublas_lt_${major} sim_cublas_lt_exports ${client})
endforeach()
generate_exports(sim_cublas_exports OBJECTS sim_cublas_13 LIST cublas/exports.txt ERROR 15)
generate_exports(sim_cublas_lt_exports OBJECTS sim_cublas_lt_13 LIST cublas/exports_lt.txt ERROR 15)

# CUDA 12 has version 11 of these two, and CUDA 13 has version 12.
foreach(major 11 12)
  foreach(stem cufft cusolver)
    add_library(sim_${stem}_${major} OBJECT ${stem}/${stem}.cpp)
    target_compile_definitions(sim_${stem}_${major} PRIVATE LIBRARY_MAJOR=${major})
    stand_in(${stem} ${major} VERSIONED PREFIX ${stem} __${stem}
             OBJECTS sim_${stem}_${major} sim_${stem}_exports ${client})
  endforeach()
endforeach()
generate_exports(sim_cufft_exports OBJECTS sim_cufft_12 LIST cufft/exports.txt ERROR 16)
generate_exports(sim_cusolver_exports OBJECTS sim_cusolver_12 LIST cusolver/exports.txt ERROR 9)

add_library(sim_cusparse OBJECT cusparse/cusparse.cpp)
generate_exports(sim_cusparse_exports OBJECTS sim_cusparse LIST cusparse/exports.txt ERROR 10)
stand_in(cusparse 12 VERSIONED PREFIX cusparse OBJECTS sim_cusparse sim_cusparse_exports sim_client)

# `vramtrace simulate` puts this folder on Python's path.
set(jax_plugin python/jax_plugins/vramtrace_simulator.py)
configure_file(${jax_plugin} ${PROJECT_BINARY_DIR}/${folder}/${jax_plugin} COPYONLY)
install(FILES ${jax_plugin} DESTINATION ${folder}/python/jax_plugins)

add_library(sim_cudnn OBJECT cudnn/cudnn.cpp cudnn/rnn.cpp)
generate_exports(sim_cudnn_exports OBJECTS sim_cudnn LIST cudnn/exports.txt ERROR 3000)
stand_in(cudnn 9 VERSIONED PREFIX cudnn OBJECTS sim_cudnn sim_cudnn_exports ${client})

add_library(sim_nccl OBJECT nccl/collectives.cpp nccl/communicator.cpp nccl/proxy.cpp)
generate_exports(sim_nccl_exports OBJECTS sim_nccl LIST nccl/exports.txt ERROR 5)
stand_in(nccl 2 PREFIX nccl OBJECTS sim_nccl sim_nccl_exports sim_machine ${client})
