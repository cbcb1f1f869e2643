// The loop in main() skips some frames, and with them the cudaFree at its end. Most of what the
// line allocates is freed, but its floor rises.
//
//     vramtrace run --simulate 1 -- build/samples/shared/skipped_free
#include "samples/cuda/sample.h"

int main(int argc, char** argv) {
  const bool fixed = wants_fix(argc, argv);
  for (int index = 0; index < 120; ++index) {
    void* frame = nullptr;
    check(cudaMalloc(&frame, 8 * kMiB));  // blame: growth on GPU 0
    compute(frame, 8 * kMiB);
    if (index % 5 == 0) {
      if (fixed) check(cudaFree(frame));
      continue;  // cause
    }
    for (int filter = 0; filter < 20; ++filter) compute(frame, 8 * kMiB);
    check(cudaFree(frame));
  }
}

// fix: call cudaFree on every path
