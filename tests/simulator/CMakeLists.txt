add_executable(load_library load_library.cpp)
target_link_libraries(load_library PRIVATE ${CMAKE_DL_LIBS})

# These tests link the stand-ins and call them directly.
vramtrace_test(simulator_test
  SOURCES contexts_test.cpp memory_test.cpp work_test.cpp jobs_test.cpp
  LIBRARIES cuda_headers sim_machine simulated_cuda_1 simulated_cudart_13 simulated_nvidia-ml_1
            simulated_cupti_13 ${CMAKE_DL_LIBS}
  DEPENDS simulator load_library)

vramtrace_python_tests(today_test.py CLASSES Compilers TorchGpuTypes)
vramtrace_python_tests(today_test.py CLASSES TodaysLibraries LABELS long)
