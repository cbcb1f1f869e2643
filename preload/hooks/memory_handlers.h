// Calls that take and return memory by address: plain, pinned, arrays, pools, graphs and IPC.
#pragma once

#include "preload/cuda/array_size.h"
#include "preload/cuda/blocks.h"
#include "preload/cuda/captures.h"
#include "preload/cuda/contexts.h"
#include "preload/cuda/incidents.h"
#include "preload/cuda/pools.h"
#include "preload/cuda/virtual_memory.h"
#include "preload/hooks/handler.h"

namespace vramtrace::preload::hooks {

enum class Place : uint8_t { kDevice, kManaged, kPinned };

// Memory that belongs to the current context.
class ContextAllocation : public MemoryHandler {
 public:
  void before(auto... /*args*/) {
    // A context that is discovered now is measured without this block.
    cuda::current_context();
    begin();
  }

 protected:
  void taken(uint64_t address, uint64_t bytes, Place place = Place::kDevice);
  void failed(int result, uint64_t bytes, Place place = Place::kDevice);
};

template <Place kPlace>
struct Allocate : ContextAllocation {
  void after(int result, auto* address, size_t bytes, auto... /*flags*/) {
    result == kSuccess ? taken(address_of(*address), bytes, kPlace) : failed(result, bytes, kPlace);
  }
};
using AllocateOnDevice = Allocate<Place::kDevice>;
using AllocateManaged = Allocate<Place::kManaged>;
using AllocatePinned = Allocate<Place::kPinned>;

struct AllocatePitched : ContextAllocation {
  void after(int result, auto* address, const size_t* pitch, size_t width, size_t height,
             auto... /*rest*/) {
    result == kSuccess ? taken(address_of(*address), *pitch * height)
                       : failed(result, width * height);
  }
};

struct RegisterHost : AllocatePinned {
  void after(int result, void* address, size_t bytes, unsigned /*flags*/) {
    AllocatePinned::after(result, &address, bytes);
  }
};

struct CreateArray : ContextAllocation {
  void after(int result, auto* array, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels = 1) {
    if (result == kSuccess) created(cuda::array_key(*array), *shape, levels);
    if (result == kOutOfMemory) failed(result, cuda::array_bytes(*shape, levels));
  }
  void after(int result, CUarray* array, const CUDA_ARRAY_DESCRIPTOR* flat) {
    if (flat == nullptr) return;
    const CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                           flat->Format, flat->NumChannels, 0};
    after(result, array, &shape);
  }

 private:
  void created(uint64_t key, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels);
};

class Free : public MemoryHandler {
 public:
  static constexpr bool kCleansUp = true;

  void before(auto address, auto... /*stream*/) { identify(address_of(address)); }
  void after(int result, auto... /*args*/) { finish(result); }

 protected:
  void identify(uint64_t address);
  void finish(int result);

 private:
  uint64_t address_ = 0;
  uint64_t serial_ = 0;
};

struct DestroyArray : Free {
  void before(const void* array) { identify(cuda::array_key(array)); }
};

struct AllocateFromPool : MemoryHandler {
  void before(auto... /*args*/) {
    // A context that is discovered now is measured without the pool's growth.
    cuda::current_context();
    begin();
  }
  void after(int result, const CUdeviceptr* address, size_t bytes, CUmemoryPool pool,
             CUstream stream);
  void after(int result, const CUdeviceptr* address, size_t bytes, CUstream stream) {
    after(result, address, bytes, nullptr, stream);
  }
};

// A free that is captured into a graph happens when the graph runs.
struct FreeOnStream : Free {
  void before(CUdeviceptr address, CUstream stream) {
    if (!cuda::is_capturing(explicit_stream(stream))) Free::before(address);
  }
};

struct CreatePool : Handler {
  static void after(int result, const CUmemoryPool* pool, const CUmemPoolProps* properties) {
    if (result == kSuccess) cuda::add_pool(*pool, properties->location, properties->allocType);
  }
};

struct FindPool : Handler {
  static void after(int result, const CUmemoryPool* pool, CUdevice device) {
    const CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    after(result, pool, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
  }
  // From CUDA 13 on, the host has default pools too, and so has managed memory.
  static void after(int result, const CUmemoryPool* pool, const CUmemLocation* location,
                    CUmemAllocationType type) {
    if (result == kSuccess) cuda::add_pool(*pool, *location, type);
  }
};

struct DestroyPool : MemoryHandler {
  static constexpr bool kCleansUp = true;
  void before(CUmemoryPool pool) {
    id = cuda::retire_pool(pool);
    begin();
  }
  void after(int result, CUmemoryPool pool) const {
    if (id == 0) return;
    result == kSuccess ? cuda::destroy_pool(id, finished_call().stack)
                       : cuda::restore_pool(id, pool);
  }
  cuda::PoolId id = 0;
};

struct ResizePools : MemoryHandler {
  static constexpr bool kCleansUp = true;
  void after(int result, auto... /*args*/) {
    if (result == kSuccess && cuda::has_pools()) cuda::refresh_pools(finished_call().stack);
  }
};

struct AddGraphNode : Handler {
  static void after(int result, auto... args) {
    if (result == kSuccess) inspect(argument<sizeof...(args) - 1>(args...));
  }
  static void inspect(const CUDA_MEM_ALLOC_NODE_PARAMS* node) {
    cuda::expect_graph_memory(node->poolProps.location.id);
  }
  static void inspect(const CUgraphNodeParams* node) {
    if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
      cuda::expect_graph_memory(node->alloc.poolProps.location.id);
    }
  }
};

struct BeginCapture : Handler {
  void before(CUstream stream, auto... /*rest*/) const {
    cuda::begin_capture(explicit_stream(stream), cuda::current_context().id);
  }
  void after(int result, CUstream stream, auto... /*rest*/) const {
    if (result != kSuccess) cuda::end_capture(explicit_stream(stream));
  }
};

// A call that fails may or may not end the capture.
struct EndCapture : Handler {
  void after(int result, CUstream stream, CUgraph* /*graph*/) const {
    stream = explicit_stream(stream);
    if (result != kSuccess && cuda::is_capturing(stream)) return;
    if (cuda::end_capture(stream)) cuda::refresh_pools(0);
  }
};

// A stream that is destroyed takes its capture with it.
struct EndStreamsCapture : Handler {
  void before(CUstream stream) { was_capturing = cuda::is_capturing(stream); }
  void after(int result, CUstream stream) const {
    if (result == kSuccess && was_capturing && cuda::end_capture(stream)) cuda::refresh_pools(0);
  }
  bool was_capturing = false;
};

// Shared memory stays charged to the process that allocated it.
template <record::Sharing::Kind kKind>
struct Share : Handler {
  static void after(int result, auto... /*args*/) {
    if (result != kSuccess) return;
    cuda::discover_contexts(true);
    cuda::write_sharing(kKind, cuda::current_context().device);
  }
};
using Export = Share<record::Sharing::Kind::kIpcExport>;
using Import = Share<record::Sharing::Kind::kIpcImport>;

struct ImportPhysical : Import {
  static void after(int result, const CUmemGenericAllocationHandle* handle, auto... /*rest*/) {
    if (result != kSuccess) return;
    cuda::add_uncharged_handle(*handle);
    Import::after(result);
  }
};

}  // namespace vramtrace::preload::hooks
