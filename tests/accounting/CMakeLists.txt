find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)

add_custom_target(accounting_jobs)

# accounting_job(NAME TYPE SOURCE LIBRARY...) builds jobs/SOURCE.cpp as accounting_NAME.
function(accounting_job name type source)
  set(target accounting_${name})
  if(type STREQUAL "EXECUTABLE")
    add_executable(${target} jobs/${source}.cpp)
  else()
    add_library(${target} ${type} jobs/${source}.cpp)
  endif()
  target_compile_options(${target} PRIVATE -g1 -O0)
  target_compile_definitions(${target} PRIVATE LEDGER="$<TARGET_FILE:simulator_ledger>")
  target_link_libraries(${target} PRIVATE ${ARGN} cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(accounting_jobs ${target})
endfunction()

accounting_job(player EXECUTABLE player simulated_cuda_1 simulated_cudart_13)
accounting_job(neighbour EXECUTABLE neighbour simulated_cuda_1)
target_compile_definitions(accounting_player PRIVATE NEIGHBOUR="$<TARGET_FILE:accounting_neighbour>")
accounting_job(host EXECUTABLE host)
accounting_job(plugin_12 SHARED plugin simulated_cudart_12)
accounting_job(plugin_13 SHARED plugin simulated_cudart_13)
accounting_job(plugin_static SHARED plugin simulated_cudart_static_13)

accounting_job(around_retain SHARED around_retain)
set(driver accounting_around_retain simulated_cuda_1)
accounting_job(scenarios EXECUTABLE scenarios ${driver} simulated_cudart_13)
accounting_job(scenarios_static EXECUTABLE scenarios ${driver} simulated_cudart_static_13)
# A test chooses its CUPTI by LD_LIBRARY_PATH, which would lose to an RPATH but beats a RUNPATH.
target_link_options(accounting_scenarios PRIVATE LINKER:--enable-new-dtags)

# The test links the same object with NVIDIA's static runtimes.
accounting_job(look_ups_object OBJECT look_ups)
add_executable(accounting_look_ups)
target_link_libraries(accounting_look_ups PRIVATE accounting_look_ups_object)

foreach(release 105 106 108 110 113 200)
  accounting_job(c10_${release} SHARED old_torch)
  accounting_job(allocator_${release} SHARED old_torch accounting_c10_${release} simulated_cudart_13)
  target_compile_definitions(accounting_c10_${release} PUBLIC RELEASE=${release})
  target_compile_definitions(accounting_allocator_${release} PRIVATE ALLOCATOR)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
vramtrace_test(accounting_test SOURCES ${sources} LIBRARIES ${RAPIDCHECK_LIBRARY}
               DEPENDS product accounting_jobs accounting_look_ups LONG "Long*")
target_compile_definitions(accounting_test PRIVATE COMPILER="${CMAKE_CXX_COMPILER}"
                           LOOK_UPS_OBJECT="$<TARGET_OBJECTS:accounting_look_ups_object>")
