// The stand-in driver's own table behind cuGetExportTable. NVIDIA's libraries also have private
// ways into their driver, which a recorder cannot see.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace vramtrace::simulator {

enum class ResourceEvent { kContextCreated, kContextDestroyStarting, kModuleLoaded };
using ResourceObserver = void (*)(ResourceEvent, CUcontext, uint32_t module_id);

// Copies and collectives up to this size really move their bytes.
constexpr size_t kLargestMovedPayload = 1 << 20;

struct PrivateApi {
  // A primary context's handle, without creating the context.
  CUcontext (*primary_context)(CUdevice);
  bool (*is_active)(CUcontext);
  CUresult (*retain_primary)(CUcontext*, CUdevice);
  // The driver reads no images, so the runtime tells it of their variables.
  CUresult (*declare_global)(CUlibrary, const char* name, size_t bytes);
  // A collective's payload, moved as its kernel would move it. `peek` is false, and `poke` is given
  // null, for bytes that were never computed.
  bool (*peek)(void* out, CUdeviceptr, size_t bytes);
  void (*poke)(CUdeviceptr, const void* in, size_t bytes);
  // While this is on, the thread's kernels write nothing but what it pokes.
  void (*answer_for_kernels)(bool);
  void (*observe)(ResourceObserver);
};

constexpr CUuuid kPrivateApiId = {"vramtrace-table"};

}  // namespace vramtrace::simulator
