// Each frame gets a stream of its own, which is never destroyed. No allocation shows what they
// take.
//
//     vramtrace run --simulate 1 -- build/samples/shared/stream_leak
#include "samples/cuda/sample.h"

int main(int argc, char** argv) {
  void* frame = nullptr;
  check(cudaMalloc(&frame, kMiB));
  for (int index = 0; index < 4000; ++index) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream));  // blame: growth (streams)
    check(cudaMemsetAsync(frame, 0, kMiB, stream));
    check(cudaStreamSynchronize(stream));
    if (wants_fix(argc, argv)) check(cudaStreamDestroy(stream));  // cause
  }
  check(cudaFree(frame));
}

// fix: cudaStreamDestroy
