// Opens a context, takes memory and does some work, reaching the driver as NVIDIA's runtime does.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "analyzer/cli/doctor/probes/probe.h"

namespace {

using namespace vramtrace::probe;

void* driver = nullptr;

[[noreturn]] void fail(int status, const char* what, const char* why) {
  std::printf("%s: %s\n", what, why);
  std::exit(status);
}

template <typename Function>
Function find(const char* name, int version, const char* symbol) {
  void* found = nullptr;
  // Drivers before 11.3 have only their exports.
  if (void* lookup = dlsym(driver, "cuGetProcAddress")) {
    reinterpret_cast<PFN_cuGetProcAddress_v11030>(lookup)(name, &found, version, 0);
  } else {
    found = dlsym(driver, symbol);
  }
  if (found == nullptr) fail(kCallFailed, name, "the driver lacks it");
  return reinterpret_cast<Function>(found);
}

void check(CUresult result, const char* name, int status) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  find<PFN_cuGetErrorString_v6000>("cuGetErrorString", 6000, "cuGetErrorString")(result, &text);
  fail(status, name, text != nullptr ? text : "an unknown error");
}

// cuda.h turns each name into its exported symbol.
#define QUOTED(symbol) #symbol
#define CALL(status, name, version, ...) \
  check(find<PFN_##name##_v##version>(#name, version, QUOTED(name))(__VA_ARGS__), #name, status)

void hold_memory() {
  CUdeviceptr block = 0;
  CALL(kCallFailed, cuMemAlloc, 3020, &block, kBytes);
  CALL(kCallFailed, cuMemsetD8, 3020, block, 0, kBytes);
  CALL(kCallFailed, cuMemFree, 3020, block);
}

}  // namespace

int main() {
  alarm(60);  // A broken driver can hang.
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) fail(kNoDriver, "no NVIDIA driver", dlerror());
  CUdevice device = 0;
  CUcontext context = nullptr;
  CALL(kNoGpu, cuInit, 2000, 0);
  CALL(kNoGpu, cuDeviceGet, 2000, &device, 0);
  CALL(kCallFailed, cuDevicePrimaryCtxRetain, 7000, &context, device);
  CALL(kCallFailed, cuCtxSetCurrent, 4000, context);
  hold_memory();
}
