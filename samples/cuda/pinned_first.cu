// Pinned host memory needs a context. Asked for before a device is chosen, it opens one on GPU 0.
//
//     vramtrace run --simulate 2 -- build/samples/shared/pinned_first
#include "samples/cuda/sample.h"

int main(int argc, char** argv) {
  if (wants_fix(argc, argv)) check(cudaSetDevice(1));
  void* staging = nullptr;
  check(cudaMallocHost(&staging, kMiB));  // blame: stray-context on GPU 0

  check(cudaSetDevice(1));
  void* frame = nullptr;
  check(cudaMalloc(&frame, kMiB));
  for (int step = 0; step < 100; ++step) {
    check(cudaMemcpy(frame, staging, kMiB, cudaMemcpyHostToDevice));
    compute(frame, kMiB);
  }
  check(cudaFree(frame));
  check(cudaFreeHost(staging));
}

// fix: cudaSetDevice(1) before this line
