// Each upload takes a pinned staging buffer and never gives it back. The GPU's own memory stays
// flat, so nvidia-smi shows nothing while the host runs out.
//
//     vramtrace run --simulate 1 -- build/samples/shared/pinned_leak
#include "samples/cuda/sample.h"

int main(int argc, char** argv) {
  void* frame = nullptr;
  check(cudaMalloc(&frame, 4 * kMiB));
  for (int index = 0; index < 40; ++index) {
    void* staging = nullptr;
    check(cudaMallocHost(&staging, 4 * kMiB));  // blame: growth by 4 MiB a step
    check(cudaMemcpy(frame, staging, 4 * kMiB, cudaMemcpyHostToDevice));
    compute(frame, 4 * kMiB);
    if (wants_fix(argc, argv)) check(cudaFreeHost(staging));  // cause
  }
  check(cudaFree(frame));
}

// fix: cudaFreeHost
