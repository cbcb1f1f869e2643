// An extension that is linked with a CUDA runtime of its own.
#include <cuda_runtime_api.h>

#include "tests/accounting/jobs/truth.h"

extern "C" void run(int number) {
  void* block = nullptr;
  int version = 0;
  MUST(cudaMalloc(&block, size_t{2} * number << 20));
  // Only the runtime that made a call knows of its error, and the recorder hooks neither question.
  MUST(cudaSetDevice(-1) == cudaSuccess);
  MUST(cudaGetLastError() != cudaErrorInvalidDevice);
  MUST(cudaRuntimeGetVersion(&version));
  std::printf("%d ", version / 1000);

  int (*allocate)(void**, size_t) = nullptr;
  MUST(cudaGetDriverEntryPointByVersion("cuMemAlloc", reinterpret_cast<void**>(&allocate), 12000,
                                        0));
  MUST(allocate(&block, size_t{20} * number << 20));
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  MUST(cudaGetDriverEntryPoint("cuMemAlloc", reinterpret_cast<void**>(&allocate), 0));
  MUST(allocate(&block, size_t{200} * number << 20));
}
