#include "simulator/common/client.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "simulator/machine/settings.h"

namespace vramtrace::simulator {
namespace {

constexpr int kFirstPerThreadVersion = 7000;

// Constant-initialised and never destroyed: static constructors and destructors call CUDA.
DriverApi tables[2];
int device_count = 0;
CUcontext primaries[kMaxGpus];
std::atomic<int> retains[kMaxGpus];
std::mutex retain_mutex;
std::atomic<bool> unloaded;

template <class Function>
void look_up(Function& out, const char* name, int version, cuuint64_t flags) {
  tables[0].get_proc_address(name, reinterpret_cast<void**>(&out), version, flags, nullptr);
}

CUresult load_once() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  void* entry = library ? dlsym(library, "cuGetProcAddress_v2") : nullptr;
  if (!entry) {
    complain("needs its driver:", "start this program under `vramtrace simulate`");
    return CUDA_ERROR_NO_DEVICE;
  }
  DriverApi& legacy = tables[0];
  legacy.get_proc_address = reinterpret_cast<PFN_cuGetProcAddress_v12000>(entry);
  look_up(legacy.get_proc_address, "cuGetProcAddress", 12000, 0);
#define CALL(name, version) look_up(legacy.name, #name, version, 0);
#define STREAM_CALL(name, version) look_up(legacy.name, #name, version, 0);
#include "simulator/common/driver_calls.inc"
#undef CALL
#undef STREAM_CALL
  const void* table = nullptr;
  if (legacy.cuGetExportTable(&table, &kPrivateApiId) != CUDA_SUCCESS) {
    complain("found a real driver:", "start this program under `vramtrace simulate`");
    return CUDA_ERROR_NO_DEVICE;
  }
  legacy.private_api = static_cast<const PrivateApi*>(table);

  tables[1] = legacy;
#define CALL(name, version)
#define STREAM_CALL(name, version)                                          \
  look_up(tables[1].name, #name, std::max(version, kFirstPerThreadVersion), \
          CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
#include "simulator/common/driver_calls.inc"
  return CUDA_SUCCESS;
}

void release_contexts() {
  unloaded = true;
  // CUPTI's subscriber may be destroyed by now, as PyTorch 2.10's profiler is.
  driver().private_api->observe(nullptr);
  for (int device = 0; device < device_count; ++device) {
    for (; retains[device] > 0; --retains[device]) driver().cuDevicePrimaryCtxRelease(device);
  }
}

CUresult initialise_once() {
  if (CUresult error = load_driver()) return error;
  if (CUresult error = driver().cuInit(0)) return error;
  driver().cuDeviceGetCount(&device_count);
  for (int device = 0; device < device_count; ++device) {
    primaries[device] = driver().private_api->primary_context(device);
  }
  std::atexit(release_contexts);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult load_driver() {
  static const CUresult result = load_once();
  return result;
}

const DriverApi& driver() { return tables[per_thread_stream]; }

CUresult initialise() {
  static const CUresult result = initialise_once();
  return unloaded ? CUDA_ERROR_DEINITIALIZED : result;
}

CUresult activate(int device, CUcontext* context) {
  if (device < 0 || device >= device_count) return CUDA_ERROR_INVALID_DEVICE;
  *context = primaries[device];
  const PrivateApi& private_api = *driver().private_api;
  const auto held = [&] { return retains[device] > 0 && private_api.is_active(*context); };
  if (held()) return CUDA_SUCCESS;

  const std::lock_guard lock(retain_mutex);
  if (held()) return CUDA_SUCCESS;
  const auto retain = switched_on("VRAMTRACE_SIM_PRIVATE_RETAIN")
                          ? private_api.retain_primary
                          : driver().cuDevicePrimaryCtxRetain;
  const CUresult result = retain(context, device);
  if (result == CUDA_SUCCESS) ++retains[device];
  return result;
}

CUresult bind_context() {
  if (CUresult error = initialise()) return error;
  CUcontext context = nullptr;
  if (CUresult error = driver().cuCtxGetCurrent(&context)) return error;
  if (!context) {
    if (CUresult error = activate(0, &context)) return error;
    return driver().cuCtxSetCurrent(context);
  }
  const int device = std::find(primaries, primaries + device_count, context) - primaries;
  return device < device_count ? activate(device, &context) : CUDA_SUCCESS;
}

}  // namespace vramtrace::simulator
