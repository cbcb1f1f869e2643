// The stream-ordered pool is told never to give memory back. One large block at start-up then stays
// on the GPU for the whole run, though the program freed it.
//
//     vramtrace run --simulate 1 -- build/samples/shared/async_pool
#include <cstdint>

#include "samples/cuda/sample.h"

int main(int argc, char** argv) {
  cudaMemPool_t pool = nullptr;
  check(cudaDeviceGetDefaultMemPool(&pool, 0));
  uint64_t keep = wants_fix(argc, argv) ? 32 * kMiB : UINT64_MAX;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));  // cause

  void* unpacked = nullptr;
  check(cudaMallocAsync(&unpacked, 1024 * kMiB, nullptr));  // blame: idle-cache on GPU 0
  compute(unpacked, 1024 * kMiB);
  check(cudaFreeAsync(unpacked, nullptr));

  for (int request = 0; request < 100; ++request) {
    void* scratch = nullptr;
    check(cudaMallocAsync(&scratch, 4 * kMiB, nullptr));
    for (int layer = 0; layer < 20; ++layer) compute(scratch, 4 * kMiB);
    check(cudaFreeAsync(scratch, nullptr));
    check(cudaDeviceSynchronize());
  }
}

// fix: cudaMemPoolAttrReleaseThreshold
