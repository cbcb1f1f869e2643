#include "preload/hooks/memory_handlers.h"

#include <algorithm>

#include "preload/cuda/array_tiles.h"
#include "preload/cuda/lifetime.h"
#include "preload/cuda/sampler.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::hooks {

namespace {

// Where the driver is out of sight, the thread's choice of device is all that is known.
cuda::Context owning_context() {
  const cuda::Context context = cuda::current_context();
  return context.device >= 0 ? context : cuda::Context{0, std::max(0, this_thread.chosen_device)};
}

cuda::Extent extent_of(uint64_t address, uint64_t bytes, int device, Place place,
                       cuda::Owner owner) {
  if (place == Place::kPinned) return {address, bytes, device, Memory::kPinned};
  cuda::Extent extent = cuda::device_extent(address, bytes, device, owner);
  extent.is_managed = place == Place::kManaged;
  return extent;
}

}  // namespace

void ContextAllocation::taken(uint64_t address, uint64_t bytes, Place place) {
  if (address == 0 || bytes == 0) return;
  const cuda::Call call = finished_call();
  const cuda::Context context = owning_context();
  cuda::watch_for_shutdown();
  cuda::add_block(cuda::AccountLock(),
                  {extent_of(address, bytes, context.device, place, call.owner), context.id}, call);
  end_early();
  if (place == Place::kDevice && !call.has_allocators_lock) cuda::sample_if_highest(context.device);
  if (place == Place::kManaged) trace::note(kManagedMemoryNote);
}

// PyTorch retries a request for its cache, and reports it when it gives up. Without a cache it
// does neither.
void ContextAllocation::failed(int result, uint64_t bytes, Place place) {
  if (result != kOutOfMemory) return;
  const cuda::Call call = finished_call();
  end_early();
  const cuda::Extent wanted = extent_of(0, bytes, owning_context().device, place, call.owner);
  cuda::write_failure(wanted.device, wanted.is_also_tensor ? Memory::kTensor : wanted.kind, bytes,
                      call);
}

void CreateArray::created(uint64_t key, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  if (const uint64_t bytes = cuda::array_bytes(shape, levels)) return taken(key, bytes);
  const cuda::Context context = owning_context();
  const cuda::AccountLock lock;
  cuda::add_block(lock, {{key, 0, context.device}, context.id}, {});
  cuda::add_tiled_array(lock, key, (shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING) != 0);
}

void Free::identify(uint64_t address) {
  address_ = address;
  serial_ = address != 0 ? cuda::identify_block(address) : 0;
  begin();
}

void Free::finish(int result) {
  if (result != kSuccess || address_ == 0) return;
  if (serial_ != 0) {
    cuda::remove_block(address_, serial_, finished_call());
  } else if (cuda::has_graph_memory()) {
    cuda::refresh_pools(finished_call().stack);
  }
}

void AllocateFromPool::after(int result, const CUdeviceptr* address, size_t bytes,
                             CUmemoryPool pool, CUstream stream) {
  if (result != kSuccess && result != kOutOfMemory) return;
  stream = explicit_stream(stream);
  if (cuda::is_capturing(stream)) {
    // A capturing stream is asked nothing more, so any GPU in use may be the one.
    cuda::for_each_device(cuda::devices_open, cuda::expect_graph_memory);
    return cuda::expect_graph_memory(cuda::pooled_extent(pool, -1, cuda::Owner::kJob).device);
  }
  const int device = cuda::stream_device(stream);
  if (device < 0) return;
  const cuda::Call call = finished_call();
  if (result == kOutOfMemory) {
    end_early();
    const cuda::Extent wanted = cuda::pooled_extent(pool, device, call.owner);
    cuda::write_failure(wanted.device, wanted.kind, bytes, call);
  } else if (*address != 0) {
    if (cuda::add_pooled_block(pool, device, *address, bytes, call).is_managed)
      trace::note(kManagedMemoryNote);
  }
}

}  // namespace vramtrace::preload::hooks
