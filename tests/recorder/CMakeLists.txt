find_program(VRAMTRACE_PYTHON python3 HINTS /usr/bin REQUIRED)

add_custom_target(recorder_jobs)
add_dependencies(recorder_jobs product)

function(job_target target)
  target_compile_options(${target} PRIVATE -O0 -g1)
  add_dependencies(recorder_jobs ${target})
endfunction()

add_library(fake_c10 SHARED jobs/fake_c10.cpp)
add_library(second_dlsym MODULE jobs/second_dlsym.cpp)
add_library(bad_disk MODULE jobs/bad_disk.cpp)
foreach(plugin plugin other_plugin)
  add_library(${plugin} MODULE jobs/plugin.cpp)
  target_link_libraries(${plugin} PRIVATE cuda_headers simulated_cudart_13)
endforeach()
foreach(library fake_c10 second_dlsym bad_disk plugin other_plugin)
  job_target(${library})
endforeach()

function(job target source)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE cuda_headers simulated_cudart_13 fake_c10 Threads::Threads)
  target_compile_definitions(${target} PRIVATE PLUGIN="$<TARGET_FILE:plugin>"
                             OTHER_PLUGIN="$<TARGET_FILE:other_plugin>")
  job_target(${target})
endfunction()

job(call_paths jobs/call_paths.cpp)
job(victim jobs/victim.cpp)
job(many_stacks jobs/many_stacks.cpp)
job(long_run jobs/long_run.cpp)
file(GLOB hazards CONFIGURE_DEPENDS hazards/*.cpp)
foreach(source ${hazards})
  cmake_path(GET source STEM name)
  job(hazard_${name} ${source})
endforeach()

add_library(recording STATIC recording.cpp)
target_compile_options(recording PRIVATE -O0)
target_compile_definitions(recording PUBLIC PYTHON="${VRAMTRACE_PYTHON}")
target_link_libraries(recording PUBLIC vramtrace_analyzer test_support)
add_dependencies(recording recorder_jobs)

vramtrace_test(recorder_test LIBRARIES recording recorder_parts vramtrace_schema
  LONG "Long*" SOURCES
  clock_test.cpp durability_test.cpp hazards_test.cpp linkage_test.cpp native_stacks_test.cpp
  python_test.cpp records_test.cpp size_cap_test.cpp)
