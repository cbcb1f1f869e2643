vramtrace_test(client_calls_test
  SOURCES calls_test.cpp
  LIBRARIES cuda_headers sim_machine simulated_cuda_1 simulated_cudart_13 simulated_nvidia-ml_1
            simulated_cublasLt_13 simulated_cufft_12 simulated_cusolver_12)

vramtrace_python_tests(clients_test.py CLASSES ClientVariables TorchFftAndLinalg)
vramtrace_python_tests(clients_test.py CLASSES Jax LlamaCpp Numba LABELS long)
