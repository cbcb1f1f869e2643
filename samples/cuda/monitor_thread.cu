// The current device belongs to a thread, and a new thread starts on GPU 0. This one only asks how
// much memory is free, which is enough to open a context there.
//
//     vramtrace run --simulate 2 -- build/samples/shared/monitor_thread
#include <thread>

#include "samples/cuda/sample.h"

void log_free_memory(bool fixed) {
  if (fixed) check(cudaSetDevice(1));
  size_t available = 0, total = 0;
  check(cudaMemGetInfo(&available, &total));  // blame: stray-context on GPU 0
  std::printf("%zu of %zu MiB free\n", available / kMiB, total / kMiB);
}

int main(int argc, char** argv) {
  check(cudaSetDevice(1));
  void* field = nullptr;
  check(cudaMalloc(&field, 64 * kMiB));
  std::thread monitor(log_free_memory, wants_fix(argc, argv));
  for (int step = 0; step < 200; ++step) compute(field, 64 * kMiB);
  monitor.join();
  check(cudaFree(field));
}

// fix: cudaSetDevice(1) in this thread
