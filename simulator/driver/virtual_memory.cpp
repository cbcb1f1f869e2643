// Virtual memory management. Memory from cuMemCreate lasts until its last reference, mapping and
// exported descriptor are all gone.

#include "simulator/driver/virtual_memory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <utility>

#include "simulator/driver/contents.h"
#include "simulator/driver/memory.h"

namespace vramtrace::simulator {
namespace {

struct Mapping {
  Handle handle;
  Hold memory;
};

struct VirtualMemory {
  std::map<CUdeviceptr, uint64_t> reservations;
  std::map<CUdeviceptr, Mapping> mappings;
  std::vector<Handle> only_exported;
};
VirtualMemory& virtual_memory() { return immortal<VirtualMemory>(); }

bool is_locked(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool locked = flock(file, LOCK_EX | LOCK_NB) != 0;
  close(file);
  return locked;
}

void free_if_unused(Handle handle) {
  Allocation& allocation = Allocations::get(handle);
  if (allocation.references > 0 || allocation.holds > 0) return;
  if (!allocation.exported_file.empty()) {
    if (is_locked(allocation.exported_file))
      return virtual_memory().only_exported.push_back(handle);
    unlink(allocation.exported_file.c_str());
  }
  if (allocation.imported_descriptor >= 0) {
    close(allocation.imported_descriptor);
  } else {
    allocation.charge(-1);
  }
  allocation.bindings.clear();  // First, since this may remove other allocations.
  Allocations::remove(handle);
}

bool any_mapped(CUdeviceptr base, size_t bytes) {
  const auto next = virtual_memory().mappings.lower_bound(base);
  return block_containing(base) ||
         (next != virtual_memory().mappings.end() && next->first < base + bytes);
}

// The range must be exactly a run of whole mappings.
void require_mapped(CUdeviceptr base, size_t bytes) {
  CUdeviceptr next = base;
  while (next < base + bytes) {
    require(virtual_memory().mappings.contains(next));
    next += block_at(next).bytes;
  }
  require(bytes > 0 && next == base + bytes);
}

}  // namespace

void Allocation::charge(int sign) const {
  if (is_multicast()) return;
  const bool on_gpu = description.properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const int64_t bytes = sign * description.bytes;
  device->charge(on_gpu ? Kind::kVirtual : Kind::kPinned, bytes, on_gpu ? bytes : 0);
}

Allocation& referenced(Handle handle) {
  Allocation& allocation = Allocations::get(handle, CUDA_ERROR_INVALID_VALUE);
  require(allocation.references > 0);
  return allocation;
}

Hold hold(Handle handle) {
  ++Allocations::get(handle).holds;
  return {&Allocations::get(handle), [handle](Allocation* allocation) {
            --allocation->holds;
            free_if_unused(handle);
          }};
}

Handle mapped_at(CUdeviceptr address) {
  const Block* block = block_containing(address);
  require(block && block->kind == Kind::kVirtual);
  return virtual_memory().mappings[block->base].handle;
}

Description read_description(int file) {
  Description description;
  require(pread(file, &description, sizeof description, 0) == sizeof description);
  return description;
}

void require_pages(uint64_t bytes) {
  require(bytes > 0 && bytes % kPageBytes == 0);
  require_plausible(bytes);
}

void collect_shared_memory() {
  for (const Handle handle : std::exchange(virtual_memory().only_exported, {}))
    free_if_unused(handle);
}

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
  return api([&] {
    require(properties != nullptr);
    output(bytes) = kPageBytes;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* out, size_t bytes, size_t alignment, CUdeviceptr,
                             unsigned long long flags) {
  return api([&] {
    require(out && flags == 0);
    require_pages(bytes);
    if (alignment > kPageBytes) not_modelled("cuMemAddressReserve with an alignment over 2 MiB");
    *out = take_addresses(bytes);
    virtual_memory().reservations[*out] = bytes;
  });
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t bytes) {
  return api([&] {
    const auto found = virtual_memory().reservations.find(base);
    require(found != virtual_memory().reservations.end() && found->second == bytes);
    require(!any_mapped(base, bytes));
    virtual_memory().reservations.erase(found);
    return_addresses(base, bytes);
  });
}

CUresult cuMemCreate(Handle* out, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
  return api([&] {
    require(out && properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && flags == 0);
    require_pages(bytes);
    // Fabric handles need an IMEX channel, which few machines have.
    require(!(properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC),
            CUDA_ERROR_NOT_PERMITTED);
    const bool on_gpu = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    Device& gpu = device(on_gpu ? properties->location.id : 0);
    const Allocation allocation = {{bytes, gpu.gpu, *properties}, &gpu};
    allocation.charge(1);
    *out = Allocations::add(allocation);
  });
}

CUresult cuMemRelease(Handle handle) {
  return api([&] {
    --referenced(handle).references;
    free_if_unused(handle);
    collect_shared_memory();
  });
}

CUresult cuMemRetainAllocationHandle(Handle* out, void* address) {
  return api([&] {
    output(out) = mapped_at(reinterpret_cast<CUdeviceptr>(address));
    ++Allocations::get(*out).references;
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* out, Handle handle) {
  return api([&] { output(out) = referenced(handle).description.properties; });
}

CUresult cuMemMap(CUdeviceptr base, size_t bytes, size_t offset, Handle handle,
                  unsigned long long flags) {
  return api([&] {
    const Allocation& allocation = referenced(handle);
    require_pages(bytes);
    require_whole_team(allocation);
    require(offset == 0 && flags == 0 && base % kPageBytes == 0 &&
            bytes <= allocation.description.bytes && !any_mapped(base, bytes));
    auto reservation = virtual_memory().reservations.upper_bound(base);
    require(reservation != virtual_memory().reservations.begin());
    --reservation;
    require(base + bytes <= reservation->first + reservation->second);
    add_block({base, bytes, Kind::kVirtual, allocation.device});
    virtual_memory().mappings[base] = {handle, hold(handle)};
  });
}

CUresult cuMemUnmap(CUdeviceptr base, size_t bytes) {
  return api([&] {
    require_mapped(base, bytes);
    forget_contents(base, bytes);
    for (CUdeviceptr next = base; next < base + bytes;) {
      virtual_memory().mappings.erase(next);
      next += blocks().extract(next).mapped().bytes;
    }
  });
}

CUresult cuMemSetAccess(CUdeviceptr base, size_t bytes, const CUmemAccessDesc* rights,
                        size_t count) {
  return api([&] {
    require(rights && count > 0);
    require_mapped(base, bytes);
  });
}

CUresult cuMemExportToShareableHandle(void* out, Handle handle, CUmemAllocationHandleType type,
                                      unsigned long long) {
  return api([&] {
    Allocation& allocation = referenced(handle);
    const Description& description = allocation.description;
    require(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
            (description.properties.requestedHandleTypes & type) &&
            allocation.imported_descriptor < 0);
    allocation.exported_file = settings().state + "/shared-" + std::to_string(this_process().pid) +
                               "-" + std::to_string(handle);
    const int file = open(allocation.exported_file.c_str(), O_RDWR | O_CREAT, 0600);
    require(file >= 0 && flock(file, LOCK_SH) == 0 &&
                write(file, &description, sizeof description) == sizeof description,
            CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(out) = file;
  });
}

CUresult cuMemImportFromShareableHandle(Handle* out, void* shared, CUmemAllocationHandleType type) {
  return api([&] {
    const int file = static_cast<int>(reinterpret_cast<intptr_t>(shared));
    require(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    Description description = read_description(file);
    Device& owner = description.team_size ? device(0) : device_of_gpu(description.gpu);
    if (description.properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
      description.properties.location.id = owner.ordinal;
    }
    const int copy = fcntl(file, F_DUPFD_CLOEXEC, 0);
    require(copy >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    *out = Allocations::add(
        {.description = description, .device = &owner, .imported_descriptor = copy});
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
