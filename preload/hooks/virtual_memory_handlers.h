// Calls that create physical memory, and that add and drop references to it.
#pragma once

#include "preload/cuda/evictions.h"
#include "preload/cuda/virtual_memory.h"
#include "preload/hooks/handler.h"

namespace vramtrace::preload::hooks {

using PhysicalHandle = CUmemGenericAllocationHandle;
using cuda::Holding;

struct CreatePhysical : MemoryHandler {
  void after(int result, const PhysicalHandle* handle, size_t bytes,
             const CUmemAllocationProp* properties, uint64_t flags);
};

struct MapPhysical : MemoryHandler {
  void after(int result, CUdeviceptr address, size_t bytes, size_t /*offset*/,
             PhysicalHandle handle, uint64_t /*flags*/) {
    if (result != kSuccess) return;
    cuda::share_physical(Holding::handle(handle), Holding::address(address), bytes);
    if (cuda::is_evicted(address)) cuda::restore(address, bytes, finished_call());
  }
};

struct FreeAddresses : Handler {
  static constexpr bool kCleansUp = true;
  static void before(CUdeviceptr address, size_t bytes) { cuda::forget_evictions(address, bytes); }
};

struct RetainPhysical : Handler {
  static void after(int result, const PhysicalHandle* handle, const void* address) {
    if (result != kSuccess) return;
    cuda::share_physical(Holding::address(address_of(address)), Holding::handle(*handle));
  }
};

struct CreateMulticast : Handler {
  static void after(int result, const PhysicalHandle* group,
                    const CUmulticastObjectProp* /*properties*/) {
    if (result == kSuccess) cuda::add_uncharged_handle(*group);
  }
};

template <Holding (*kSource)(uint64_t)>
struct BindMulticast : Handler {
  static void after(int result, PhysicalHandle group, size_t offset, uint64_t source,
                    auto... /*rest*/) {
    if (result != kSuccess) return;
    cuda::share_physical(kSource(source), Holding::binding(group, Holding::kItsDevice, offset));
  }
};
using BindHandle = BindMulticast<Holding::handle>;
using BindAddress = BindMulticast<Holding::address>;

template <Holding (*kSource)(uint64_t)>
struct BindMulticastOnDevice : Handler {
  static void after(int result, PhysicalHandle group, CUdevice device, size_t offset,
                    uint64_t source, auto... /*rest*/) {
    if (result == kSuccess)
      cuda::share_physical(kSource(source), Holding::binding(group, device, offset));
  }
};
using BindHandleOnDevice = BindMulticastOnDevice<Holding::handle>;
using BindAddressOnDevice = BindMulticastOnDevice<Holding::address>;

class DropReferences : public MemoryHandler {
 public:
  static constexpr bool kCleansUp = true;

  void after(int result, auto... /*args*/) {
    if (dropped_.empty()) return;
    result == kSuccess ? dropped_.commit(finished_call()) : dropped_.restore();
  }

 protected:
  cuda::DroppedReferences dropped_;
};

struct ReleasePhysical : DropReferences {
  void before(PhysicalHandle handle) {
    dropped_.take_one(Holding::handle(handle));
    begin();
  }
};

struct UnmapPhysical : DropReferences {
  void before(CUdeviceptr address, size_t bytes) {
    dropped_.take_range(Holding::address(address), bytes);
    begin();
  }
};

struct UnbindMulticast : DropReferences {
  void before(PhysicalHandle group, CUdevice device, size_t offset, size_t bytes) {
    dropped_.take_range(Holding::binding(group, device, offset), bytes);
    begin();
  }
};

struct MapArrays : MemoryHandler {
  void after(int result, const CUarrayMapInfo* changes, unsigned count, CUstream stream);
};

}  // namespace vramtrace::preload::hooks
