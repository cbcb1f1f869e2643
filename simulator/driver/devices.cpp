// What a simulated GPU says about itself.

#include <cstring>

#include "simulator/driver/driver.h"
#include "simulator/pytorch/observer.h"

namespace vramtrace::simulator {
namespace {

#define ATTRIBUTE(name, value) {CU_DEVICE_ATTRIBUTE_##name, value}
// An attribute that is not here is 0: a feature that the GPU lacks.
constexpr std::pair<CUdevice_attribute, int> kAttributes[] = {
    ATTRIBUTE(WARP_SIZE, 32),
    ATTRIBUTE(MAX_THREADS_PER_BLOCK, 1024),
    ATTRIBUTE(MAX_BLOCK_DIM_X, 1024),
    ATTRIBUTE(MAX_BLOCK_DIM_Y, 1024),
    ATTRIBUTE(MAX_BLOCK_DIM_Z, 64),
    ATTRIBUTE(MAX_GRID_DIM_X, INT32_MAX),
    ATTRIBUTE(MAX_GRID_DIM_Y, 65535),
    ATTRIBUTE(MAX_GRID_DIM_Z, 65535),
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, 48 * kKiB),
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, 65536),
    ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536),
    ATTRIBUTE(TOTAL_CONSTANT_MEMORY, 64 * kKiB),
    ATTRIBUTE(L2_CACHE_SIZE, 40 * kMiB),
    ATTRIBUTE(MAX_PITCH, INT32_MAX),
    ATTRIBUTE(TEXTURE_ALIGNMENT, kAlignment),
    ATTRIBUTE(TEXTURE_PITCH_ALIGNMENT, 32),
    ATTRIBUTE(CLOCK_RATE, 1'410'000),
    ATTRIBUTE(MEMORY_CLOCK_RATE, 1'215'000),
    ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH, 5120),
    ATTRIBUTE(ASYNC_ENGINE_COUNT, 3),
    ATTRIBUTE(GPU_OVERLAP, 1),
    ATTRIBUTE(CONCURRENT_KERNELS, 1),
    ATTRIBUTE(COOPERATIVE_LAUNCH, 1),
    ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED, 1),
    ATTRIBUTE(UNIFIED_ADDRESSING, 1),
    ATTRIBUTE(CAN_MAP_HOST_MEMORY, 1),
    ATTRIBUTE(HOST_REGISTER_SUPPORTED, 1),
    ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1),
    ATTRIBUTE(MANAGED_MEMORY, 1),
    ATTRIBUTE(CONCURRENT_MANAGED_ACCESS, 1),
    ATTRIBUTE(MEMORY_POOLS_SUPPORTED, 1),
    ATTRIBUTE(HOST_MEMORY_POOLS_SUPPORTED, 1),
    ATTRIBUTE(HOST_NUMA_MEMORY_POOLS_SUPPORTED, 1),
    ATTRIBUTE(MEMPOOL_SUPPORTED_HANDLE_TYPES, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
    ATTRIBUTE(SPARSE_CUDA_ARRAY_SUPPORTED, 1),
    ATTRIBUTE(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED, 1),
    ATTRIBUTE(MULTICAST_SUPPORTED, 1),
    ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
    ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1),
    ATTRIBUTE(IPC_EVENT_SUPPORTED, 1),
};

// What one processor can hold, from the CUDA Programming Guide's table of compute capabilities.
struct Processor {
  uint64_t capability;
  int threads;
  int blocks;
  int shared_kib;
};
constexpr Processor kProcessors[] = {{70, 2048, 32, 96},   {75, 1024, 16, 64},  {80, 2048, 32, 164},
                                     {86, 1536, 16, 100},  {89, 1536, 24, 100}, {90, 2048, 32, 228},
                                     {100, 2048, 32, 228}, {120, 1536, 24, 100}};

std::vector<std::pair<CUdevice_attribute, int>> all_attributes() {
  const int capability = static_cast<int>(settings().capability);
  Processor processor = kProcessors[0];
  for (const Processor& row : kProcessors) {
    if (row.capability <= settings().capability) processor = row;
  }
  const int reserved_kib = capability >= 80 ? 1 : 0;
  std::vector<std::pair<CUdevice_attribute, int>> all = {
      ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, capability / 10),
      ATTRIBUTE(COMPUTE_CAPABILITY_MINOR, capability % 10),
      ATTRIBUTE(MULTIPROCESSOR_COUNT, settings().processors),
      ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, processor.threads),
      ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR, processor.blocks),
      ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, processor.shared_kib * kKiB),
      ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, (processor.shared_kib - reserved_kib) * kKiB),
      ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK, reserved_kib * kKiB),
      ATTRIBUTE(CLUSTER_LAUNCH, capability >= 90),
      ATTRIBUTE(INTEGRATED, settings().nvml == NvmlMode::kIntegrated),
  };
  all.insert(all.end(), std::begin(kAttributes), std::end(kAttributes));
  return all;
}

CUresult give_uuid(CUuuid* uuid, CUdevice ordinal, bool of_instance) {
  return api([&] {
    const bool instance = of_instance && settings().nvml == NvmlMode::kMig;
    std::memcpy(&output(uuid), gpu_uuid(device(ordinal).gpu, instance).data(), sizeof *uuid);
  });
}

}  // namespace

int device_attribute(const Device& device, CUdevice_attribute attribute) {
  if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) return pci_bus(device.gpu);
  static const auto& attributes = *new auto(all_attributes());
  for (const auto& [name, value] : attributes) {
    if (name == attribute) return value;
  }
  return 0;
}

#undef cuDeviceGetUuid

extern "C" {

CUresult cuDriverGetVersion(int* version) {
  put(version, CUDA_VERSION);
  return version ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// PyTorch asks this before its first use of a GPU, whoever has started CUDA.
CUresult cuDeviceGetCount(int* count) {
  if (is_initialised()) pytorch::observe();
  return api([&] { output(count) = static_cast<int>(devices().size()); });
}

CUresult cuDeviceGet(CUdevice* out, int ordinal) {
  return api([&] { output(out) = device(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice ordinal) {
  return api([&] {
    device(ordinal);
    require(name && size > 0);
    std::snprintf(name, size, "%s", settings().name.c_str());
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice ordinal) { return give_uuid(uuid, ordinal, false); }
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice ordinal) {
  return give_uuid(uuid, ordinal, true);
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice ordinal) {
  return api([&] { output(bytes) = device(ordinal).total(); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice ordinal) {
  return api([&] {
    require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    output(value) = device_attribute(device(ordinal), attribute);
  });
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice ordinal) {
  return api([&] {
    output(major) = device_attribute(device(ordinal), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    output(minor) = device_attribute(device(ordinal), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice ordinal) {
  return api([&] {
    require(id && size > 0);
    std::snprintf(id, size, "0000:%02X:00.0", pci_bus(device(ordinal).gpu));
  });
}

CUresult cuDeviceGetByPCIBusId(CUdevice* out, const char* id) {
  return api([&] {
    require(id != nullptr);
    for (const Device& candidate : devices()) {
      if (candidate.gpu != gpu_at_pci_address(id)) continue;
      output(out) = candidate.ordinal;
      return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_DEVICE;
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice ordinal, CUdevice peer) {
  return api([&] { output(can) = &device(ordinal) != &device(peer); });
}

}  // extern "C"
}  // namespace vramtrace::simulator
