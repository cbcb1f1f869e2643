// The stand-in NVML: what nvidia-smi would show of the simulated machine.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cuda.h>
#include <nvml.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include "simulator/machine/machine.h"

struct nvmlDevice_st {
  int gpu;
  bool instance;  // The GPU's MIG instance.
};

namespace vramtrace::simulator {
namespace {

constexpr int kHostPidOffset = 1 << 22;  // Above every pid that Linux hands out.

struct Library {
  std::mutex mutex;
  std::atomic<int> users = 0;
  Settings settings;
  std::optional<Machine> machine;
  nvmlDevice_st devices[kMaxGpus][2];
};

Library& library() { return immortal<Library>(); }
bool in_mode(NvmlMode mode) { return library().settings.nvml == mode; }
int gpu_count() { return static_cast<int>(library().settings.memory.size()); }

template <class Body>
nvmlReturn_t api(bool arguments_valid, Body body) {
  if (library().users == 0) return NVML_ERROR_UNINITIALIZED;
  if (!arguments_valid) return NVML_ERROR_INVALID_ARGUMENT;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return NVML_SUCCESS;
  } else {
    return body();
  }
}

nvmlReturn_t copy_text(const std::string& text, char* out, unsigned size) {
  if (size <= text.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::memcpy(out, text.c_str(), text.size() + 1);
  return NVML_SUCCESS;
}

nvmlReturn_t give_handle(int gpu, bool instance, nvmlDevice_t* out) {
  if (gpu < 0 || gpu >= gpu_count()) return NVML_ERROR_NOT_FOUND;
  *out = &library().devices[gpu][instance];
  return NVML_SUCCESS;
}

// Under MIG, the whole GPU's figures need privileges.
bool forbidden(nvmlDevice_t device) { return in_mode(NvmlMode::kMig) && !device->instance; }

template <class Info>
nvmlReturn_t memory_info(nvmlDevice_t device, Info* info) {
  return api(device && info, [&] {
    if (forbidden(device)) return NVML_ERROR_NO_PERMISSION;
    if (in_mode(NvmlMode::kIntegrated)) return NVML_ERROR_NOT_SUPPORTED;
    const uint64_t reserve = library().settings.reserve_bytes;
    info->total = library().settings.memory[device->gpu];
    info->used = library().machine->used(device->gpu);
    info->free = info->total - info->used - reserve;
    // The first version counts the reserve as used.
    if constexpr (requires { info->reserved; }) {
      info->reserved = reserve;
    } else {
      info->used += reserve;
    }
    return NVML_SUCCESS;
  });
}

template <class Info>
nvmlReturn_t running_processes(nvmlDevice_t device, unsigned* count, Info* infos) {
  return api(device && count && (infos || *count == 0), [&] {
    if (forbidden(device)) return NVML_ERROR_NO_PERMISSION;
    const unsigned room = std::exchange(*count, 0);
    std::this_thread::sleep_for(std::chrono::nanoseconds(library().settings.list_ns));
    for (Process* process : library().machine->processes()) {
      if (process->alive && process->pid == syscall(SYS_gettid)) ++process->process_lists;
      const Account& account = process->gpus[device->gpu];
      if (!process->alive || (account.contexts == 0 && account.device.now.charged == 0)) continue;
      if (++*count > room) continue;
      Info& info = infos[*count - 1];
      info.pid = process->pid + (in_mode(NvmlMode::kHostPids) ? kHostPidOffset : 0);
      info.usedGpuMemory = account.device.now.charged;
      // To the host's driver, the whole sandbox is one process.
      if (in_mode(NvmlMode::kGvisor)) {
        info.pid = 1;
        info.usedGpuMemory = library().machine->used(device->gpu);
      }
      if (in_mode(NvmlMode::kZeroMemory)) info.usedGpuMemory = 0;
      if (in_mode(NvmlMode::kWsl)) info.usedGpuMemory = NVML_VALUE_NOT_AVAILABLE;
      if constexpr (requires { info.gpuInstanceId; }) {
        info.gpuInstanceId = info.computeInstanceId = device->instance ? 0 : ~0U;
      }
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
  });
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlInitWithFlags(unsigned) try {
  Library& self = library();
  const std::lock_guard lock(self.mutex);
  if (!self.machine) {
    self.settings = read_settings();
    self.machine.emplace(self.settings.state);
    for (int gpu = 0; gpu < kMaxGpus; ++gpu) {
      for (const bool instance : {false, true}) self.devices[gpu][instance] = {gpu, instance};
    }
  }
  ++self.users;
  return NVML_SUCCESS;
} catch (const std::exception& error) {
  complain("cannot start:", error.what());
  return NVML_ERROR_DRIVER_NOT_LOADED;
}
nvmlReturn_t nvmlInit_v2() { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlInit() { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlShutdown() {
  return api(true, [] { --library().users; });
}

const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
      return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
      return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
      return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    default:
      return "Unknown Error";
  }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned size) {
  return api(version, [&] { return copy_text("580.00.00", version, size); });
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return api(version, [&] { *version = CUDA_VERSION; });
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) {
  return nvmlSystemGetCudaDriverVersion_v2(version);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  return api(count, [&] { *count = gpu_count(); });
}
nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return api(device && index < unsigned(gpu_count()),
             [&] { return give_handle(index, false, device); });
}
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return api(uuid && device, [&] {
    for (int gpu = 0; gpu < gpu_count(); ++gpu) {
      for (const bool instance : {false, in_mode(NvmlMode::kMig)}) {
        if (gpu_uuid_text(gpu, instance) == uuid) return give_handle(gpu, instance, device);
      }
    }
    return NVML_ERROR_NOT_FOUND;
  });
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* device) {
  return api(id && device, [&] { return give_handle(gpu_at_pci_address(id), false, device); });
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t mig, nvmlDevice_t* device) {
  return api(mig && mig->instance && device, [&] { return give_handle(mig->gpu, false, device); });
}
nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned* is_mig) {
  return api(device && is_mig, [&] { *is_mig = device->instance; });
}

// An instance's index counts within its GPU.
nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  return api(device && index, [&] { *index = device->instance ? 0 : device->gpu; });
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned size) {
  return api(device && name, [&] { return copy_text(library().settings.name, name, size); });
}
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned size) {
  return api(device && uuid,
             [&] { return copy_text(gpu_uuid_text(device->gpu, device->instance), uuid, size); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* info) {
  return memory_info(device, info);
}
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* info) {
  return memory_info(device, info);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_v1_t* infos) {
  return running_processes(device, count, infos);
}
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_v2_t* infos) {
  return running_processes(device, count, infos);
}
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* infos) {
  return running_processes(device, count, infos);
}

// No MPS server runs here.
nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v2(nvmlDevice_t device, unsigned* count,
                                                        nvmlProcessInfo_v2_t*) {
  return api(device && count, [&] { *count = 0; });
}
nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                        nvmlProcessInfo_t*) {
  return nvmlDeviceGetMPSComputeRunningProcesses_v2(device, count, nullptr);
}

// This is the true answer of a GPU that is older than NVLink fabrics.
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t* info) {
  return api(device && info, [] { return NVML_ERROR_NOT_SUPPORTED; });
}

// A simulated GPU is on PCIe 4.0 x16, and has no NVLink.
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return api(device && generation, [&] { *generation = 4; });
}
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* lanes) {
  return api(device && lanes, [&] { *lanes = 16; });
}
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned, nvmlEnableState_t* state) {
  return api(device && state, [] { return NVML_ERROR_NOT_SUPPORTED; });
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return api(device && rates, [&] {
    if (in_mode(NvmlMode::kMig)) return NVML_ERROR_NOT_SUPPORTED;
    *rates = {.gpu = library().machine->queue(device->gpu).utilisation(now_ns()), .memory = 0};
    return NVML_SUCCESS;
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
