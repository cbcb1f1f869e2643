// Each round is timed with two new events, which are never destroyed.
//
//     vramtrace run --simulate 1 -- build/samples/shared/event_leak
#include "samples/cuda/sample.h"

int main(int argc, char** argv) {
  void* edges = nullptr;
  check(cudaMalloc(&edges, kMiB));
  for (int round = 0; round < 8000; ++round) {
    cudaEvent_t marks[2];
    for (cudaEvent_t& mark : marks) check(cudaEventCreate(&mark));  // blame: growth (events)
    check(cudaEventRecord(marks[0]));
    compute(edges, kMiB);
    check(cudaEventRecord(marks[1]));
    check(cudaEventSynchronize(marks[1]));
    if (!wants_fix(argc, argv)) continue;
    for (cudaEvent_t mark : marks) check(cudaEventDestroy(mark));  // cause
  }
  check(cudaFree(edges));
}

// fix: cudaEventDestroy
