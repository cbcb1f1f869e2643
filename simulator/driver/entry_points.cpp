// Ways to find the driver's functions, and the names of its errors.

#include <cstring>

#include "simulator/common/error_text.h"
#include "simulator/driver/contents.h"
#include "simulator/driver/driver.h"
#include "simulator/driver/entry_points.h"

namespace vramtrace::simulator {

namespace {

std::atomic<ResourceObserver> observer;

constexpr PrivateApi kPrivateApi = {
    .primary_context = [](CUdevice ordinal) { return devices()[ordinal].primary; },
    .is_active = [](CUcontext context) { return is_initialised() && context->active; },
    .retain_primary = retain_primary,
    .declare_global = declare_global,
    .peek = peek_payload,
    .poke = poke_payload,
    .answer_for_kernels = answer_for_kernels,
    .observe = [](ResourceObserver callback) { observer = callback; },
};

const char* error_name(CUresult error) {
#define ERROR(name) \
  if (error == (name)) return #name;
#include "driver_errors.inc"
  return nullptr;
}

}  // namespace

void announce(ResourceEvent event, CUcontext context, uint32_t module_id) {
  if (const ResourceObserver callback = observer) callback(event, context, module_id);
}

#undef cuGetProcAddress

extern "C" {

// Gives the newest ABI introduced at or before `version`. The per-thread flag falls back to the
// legacy function where there is no other.
CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  if (!name || !function || version > CUDA_VERSION ||
      flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  const auto versions = std::ranges::equal_range(
      entry_points(), name, [](const char* a, const char* b) { return std::strcmp(a, b) < 0; },
      &EntryPoint::name);
  const EntryPoint* best = nullptr;
  for (const EntryPoint& entry : versions) {
    if (entry.version <= version && (per_thread || !entry.per_thread)) best = &entry;
  }
  *function = best ? best->function : nullptr;
  put(status, best               ? CU_GET_PROC_ADDRESS_SUCCESS
              : versions.empty() ? CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
                                 : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags) {
  if (CUresult error = cuGetProcAddress_v2(name, function, version, flags, nullptr)) return error;
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetExportTable(const void** table, const CUuuid* id) {
  if (!table || !id) return CUDA_ERROR_INVALID_VALUE;
  if (std::memcmp(id, &kPrivateApiId, sizeof *id) == 0) {
    *table = &kPrivateApi;
    return CUDA_SUCCESS;
  }
  *table = nullptr;
  static std::atomic_flag told;
  return static_cast<CUresult>(
      refuse(told, "cuGetExportTable, which code linked with NVIDIA's static runtime needs,",
             CUDA_ERROR_NOT_SUPPORTED));
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  put(name, error_name(error));
  return name && *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  put(text, error_name(error) ? error_text(error, error_name(error)) : nullptr);
  return text && *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // extern "C"
}  // namespace vramtrace::simulator
