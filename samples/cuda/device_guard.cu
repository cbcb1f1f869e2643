// A guard switches to GPU 1 and politely restores the device that it found, which is GPU 0. From
// CUDA 12 on, cudaSetDevice creates a context, so the program holds one on a GPU it never uses.
//
//     vramtrace run --simulate 2 -- build/samples/shared/device_guard
#include "samples/cuda/sample.h"

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(device));
  }
  ~DeviceGuard() {
    check(cudaSetDevice(previous_));  // blame: stray-context on GPU 0
  }

 private:
  int previous_ = 0;
};

void simulate_on(int device) {
  const DeviceGuard guard(device);
  void* field = nullptr;
  check(cudaMalloc(&field, 256 * kMiB));
  for (int step = 0; step < 200; ++step) compute(field, 256 * kMiB);
  check(cudaFree(field));
}

int main(int argc, char** argv) {
  if (wants_fix(argc, argv)) check(cudaSetDevice(1));
  simulate_on(1);
}

// fix: cudaSetDevice(1) first
