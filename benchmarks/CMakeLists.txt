add_executable(native_worker native_worker.cpp)
set_target_properties(native_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(native_worker PRIVATE cuda_headers simulated_cudart_13 simulated_cuda_1 fake_c10
                      Threads::Threads)

add_custom_target(benchmarks)
add_dependencies(benchmarks product native_worker long_run many_stacks)
