# The first has NCCL's file name, and none of its functions.
add_library(nccl-lazy SHARED lazy_nccl.cpp)
add_library(sleeping_allocator SHARED sleeping_allocator.cpp)
foreach(library nccl-lazy sleeping_allocator)
  target_compile_options(${library} PRIVATE -O0)
  target_link_libraries(${library} PRIVATE simulated_cuda_1 cuda_headers Threads::Threads)
endforeach()

vramtrace_python_tests(hardware_test.py CLASSES DriverDifferences TorchDifferences)
vramtrace_python_tests(hardware_test.py CLASSES TorchRanksThatConnect LABELS long)
vramtrace_python_tests(hook_table_test.py CLASSES HookTable)

# The samples again, where modules, streams, events, NCCL's peers, the driver and NVML all cost
# something. The sizes are invented.
set(sizes MODULE_SIZE=2097152 STREAM_SIZE=524288 EVENT_SIZE=1024 RESERVE=268435456
    NCCL_PEER_SIZE=83886080 NVML_TIME=4500000)
list(TRANSFORM sizes PREPEND VRAMTRACE_SIM_)
add_test(NAME CostlySamples.Cuda COMMAND samples_test --gtest_filter=SharedRuntime*)
add_test(NAME CostlySamples.Torch COMMAND samples_test --gtest_filter=Torch*)
set_tests_properties(CostlySamples.Cuda CostlySamples.Torch PROPERTIES ENVIRONMENT "${sizes}" TIMEOUT 2400)
set_tests_properties(CostlySamples.Torch PROPERTIES LABELS long)
