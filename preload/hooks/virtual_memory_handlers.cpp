#include "preload/hooks/virtual_memory_handlers.h"

#include <algorithm>
#include <span>

#include "preload/cuda/array_tiles.h"
#include "preload/cuda/blocks.h"
#include "preload/cuda/contexts.h"
#include "preload/cuda/incidents.h"

namespace vramtrace::preload::hooks {

void CreatePhysical::after(int result, const PhysicalHandle* handle, size_t bytes,
                           const CUmemAllocationProp* properties, uint64_t /*flags*/) {
  if (result != kSuccess && result != kOutOfMemory) return;
  const bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const int device =
      on_device ? properties->location.id : std::max(0, cuda::current_context().device);
  if (!cuda::is_device(device)) return;
  const cuda::Call call = finished_call();
  const cuda::Extent extent = on_device ? cuda::device_extent(0, bytes, device, call.owner)
                                        : cuda::Extent{0, bytes, device, Memory::kPinned};
  if (result == kSuccess) return cuda::create_physical(*handle, extent, call);
  end_early();
  cuda::write_failure(device, extent.kind, bytes, call);
}

void MapArrays::after(int result, const CUarrayMapInfo* changes, unsigned count,
                      CUstream /*stream*/) {
  if (result != kSuccess) return;
  const cuda::Call call = finished_call();
  const cuda::AccountLock lock;
  for (const CUarrayMapInfo& change : std::span(changes, count)) {
    cuda::change_tiles(lock, cuda::array_key(change.resource.array), change, call);
  }
}

}  // namespace vramtrace::preload::hooks
