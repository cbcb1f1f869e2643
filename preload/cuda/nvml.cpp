#include "preload/cuda/nvml.h"

#include <dlfcn.h>

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <tuple>

#include "preload/writer/trace.h"
#include "proto/format.h"

namespace vramtrace::preload::nvml {

namespace {

template <typename Entry>
using ListProcesses = nvmlReturn_t (*)(nvmlDevice_t, unsigned*, Entry*);

struct Library {
  decltype(&nvmlInit_v2) init;
  decltype(&nvmlSystemGetDriverVersion) driver_version;
  decltype(&nvmlDeviceGetHandleByUUID) by_uuid;
  decltype(&nvmlDeviceGetHandleByPciBusId_v2) by_bus_id;
  decltype(&nvmlDeviceGetDeviceHandleFromMigDeviceHandle) mig_parent;
  decltype(&nvmlDeviceGetIndex) index;
  decltype(&nvmlDeviceGetMemoryInfo) memory;
  decltype(&nvmlDeviceGetMemoryInfo_v2) memory_v2;
  decltype(&nvmlDeviceGetUtilizationRates) utilisation;
  // Not _v3, whose entries changed size within the 535 drivers.
  ListProcesses<nvmlProcessInfo_v1_t> processes_v1;
  ListProcesses<nvmlProcessInfo_v2_t> processes_v2;
  ListProcesses<nvmlProcessInfo_v2_t> mps_processes;
};

constinit std::atomic<const Library*> library = nullptr;
constinit std::array<nvmlDevice_t, format::kMaxDevices> devices = {};

template <typename Function, typename... Args>
bool call(Function Library::* member, Args... args) {
  const Library* loaded = library.load();
  return loaded != nullptr && loaded->*member != nullptr &&
         (loaded->*member)(args...) == NVML_SUCCESS;
}

template <typename Entry>
bool list(ListProcesses<Entry> function, nvmlDevice_t device, std::vector<Holder>& found) {
  if (function == nullptr) return false;
  for (const unsigned room : {64U, 1024U}) {
    std::vector<Entry> entries(2 * room);  // In case this driver's entries are larger than ours.
    unsigned count = room;
    const nvmlReturn_t result = function(device, &count, entries.data());
    if (result == NVML_ERROR_INSUFFICIENT_SIZE) continue;
    if (result != NVML_SUCCESS) return false;
    entries.resize(std::min(count, room));
    for (const Entry& entry : entries) {
      const bool known = entry.usedGpuMemory < uint64_t{1} << 50;
      // Under MPS a client may be in both lists, and under gVisor many share one pid.
      if (std::ranges::count(found, entry.pid, &Holder::pid) == 0)
        found.push_back({entry.pid, known ? entry.usedGpuMemory : 0});
    }
    return true;
  }
  return false;
}

}  // namespace

void load() {
  if (is_loaded()) return;
  void* handle = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
  if (handle != nullptr) {
    auto found = std::make_unique<Library>();
    const auto find = [&]<typename Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(handle, name));
    };
    find(found->init, "nvmlInit_v2");
    find(found->driver_version, "nvmlSystemGetDriverVersion");
    find(found->by_uuid, "nvmlDeviceGetHandleByUUID");
    find(found->by_bus_id, "nvmlDeviceGetHandleByPciBusId_v2");
    find(found->mig_parent, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle");
    find(found->index, "nvmlDeviceGetIndex");
    find(found->memory, "nvmlDeviceGetMemoryInfo");
    find(found->memory_v2, "nvmlDeviceGetMemoryInfo_v2");
    find(found->utilisation, "nvmlDeviceGetUtilizationRates");
    find(found->processes_v1, "nvmlDeviceGetComputeRunningProcesses");
    find(found->processes_v2, "nvmlDeviceGetComputeRunningProcesses_v2");
    find(found->mps_processes, "nvmlDeviceGetMPSComputeRunningProcesses_v2");
    const Library* none = nullptr;
    if (found->init != nullptr && found->init() == NVML_SUCCESS &&
        library.compare_exchange_strong(none, found.get())) {
      std::ignore = found.release();
    }
  }
  dlerror();  // The job must not find our errors there.
}

bool is_loaded() { return library.load() != nullptr; }

std::string driver_version() {
  std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> text = {};
  return call(&Library::driver_version, text.data(), text.size()) ? text.data() : "";
}

void attach(record::Gpu& gpu, const std::string& bus_id) {
  nvmlDevice_t device = nullptr;
  nvmlDevice_t whole = nullptr;
  const std::string mig_uuid = "MIG" + gpu.uuid.substr(std::min<size_t>(3, gpu.uuid.size()));
  const bool known = call(&Library::by_uuid, gpu.uuid.c_str(), &device);
  if (!known && call(&Library::by_uuid, mig_uuid.c_str(), &device)) {
    gpu.uuid = mig_uuid;
    call(&Library::mig_parent, device, &whole);
    trace::note("this is a MIG instance, for which NVML gives no utilisation");
  } else if (known || call(&Library::by_bus_id, bus_id.c_str(), &device)) {
    whole = device;
  } else {
    return;
  }
  devices[gpu.device] = device;
  unsigned index = 0;
  if (whole != nullptr && call(&Library::index, whole, &index)) gpu.index = index;
}

std::optional<uint64_t> device_bytes(int device) {
  if (devices[device] == nullptr) return {};
  nvmlMemory_v2_t parts = {.version = nvmlMemory_v2};
  if (call(&Library::memory_v2, devices[device], &parts)) return parts.used;
  // Before driver 510, what the driver reserves for itself counts as used.
  nvmlMemory_t memory = {};
  if (!call(&Library::memory, devices[device], &memory)) return {};
  return memory.used;
}

std::vector<Holder> holders(int device, uint32_t enough_pid) {
  std::vector<Holder> found;
  if (devices[device] == nullptr) return found;
  const Library& loaded = *library.load();
  if (!list(loaded.processes_v2, devices[device], found)) {
    list(loaded.processes_v1, devices[device], found);
  }
  if (std::ranges::count(found, enough_pid, &Holder::pid) == 0)
    list(loaded.mps_processes, devices[device], found);
  return found;
}

std::optional<uint32_t> utilisation(int device) {
  nvmlUtilization_t rates = {};
  if (devices[device] == nullptr || !call(&Library::utilisation, devices[device], &rates))
    return {};
  return rates.gpu;
}

}  // namespace vramtrace::preload::nvml
