// Stream-ordered allocation. A pool grows in chunks and shrinks only at a synchronisation or a
// trim.

#include "simulator/driver/memory.h"
#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

constexpr uint64_t kChunkBytes = 32 * kMiB;

// A pool at that location, without its limits.
Pool pool_for(CUmemLocation location, CUmemAllocationType type) {
  const bool managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
  require(managed || type == CU_MEM_ALLOCATION_TYPE_PINNED);
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    return {&device(location.id), managed ? Kind::kManaged : Kind::kPool};
  }
  require(location.type == CU_MEM_LOCATION_TYPE_HOST ||
          location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ||
          (managed && location.type == CU_MEM_LOCATION_TYPE_NONE));
  return {nullptr, managed ? Kind::kManaged : Kind::kPinned};
}

struct ChosenPools {
  CUmemoryPool standard = nullptr;
  CUmemoryPool current = nullptr;
};

// The host is one location, since it has one NUMA node.
ChosenPools& pools_like(const Pool& pool) {
  auto& pools =
      immortal<std::map<std::pair<Device*, Kind>, ChosenPools>>()[{pool.device, pool.kind}];
  if (!pools.standard) pools.current = pools.standard = Pools::add({pool.device, pool.kind});
  return pools;
}

ChosenPools& pools_of(Device& device) { return pools_like({&device, Kind::kPool}); }

ChosenPools& pools_at(const CUmemLocation* location, CUmemAllocationType type) {
  require(location != nullptr);
  return pools_like(pool_for(*location, type));
}

void make_current(ChosenPools& pools, CUmemoryPool handle) {
  const Pool& pool = find_pool(handle);
  require(!pool.imported && &pools_like(pool) == &pools);
  pools.current = handle;
}

void allocate(CUdeviceptr* out, size_t bytes, Pool& pool, Stream& stream) {
  require(out && !pool.imported);
  require_plausible(bytes);
  Device* gpu = pool.device ? pool.device : stream.context->device;
  if (bytes == 0) {
    *out = 0;
  } else if (Graph* graph = capturing_graph(stream)) {
    if (!pool.is_on_gpu()) not_modelled("Capturing an allocation from a host or managed pool");
    graph->add_allocation(*gpu, bytes, out);
  } else {
    pool.take(bytes);
    *out = pool.is_on_gpu() ? take_addresses(bytes) : map_host_memory(bytes);
    add_block({*out, bytes, pool.kind, gpu, nullptr, &pool}).on_host = !pool.is_on_gpu();
    if (!pool.is_on_gpu()) gpu->charge(pool.kind, bytes, 0);
  }
}

void charge_pool(const Pool& pool, int64_t requested, int64_t charged) {
  if (pool.is_on_gpu()) pool.device->charge(pool.kind, requested, charged);
}

}  // namespace

void Pool::reserve(uint64_t more_bytes) {
  const uint64_t needed = round_up(used + more_bytes, kChunkBytes);
  if (needed <= reserved) return;
  require(limit == 0 || needed <= round_up(limit, kChunkBytes), CUDA_ERROR_OUT_OF_MEMORY);
  charge_pool(*this, 0, needed - reserved);
  reserved = needed;
  reserved_high = std::max(reserved_high, reserved);
}

void Pool::take(uint64_t bytes) {
  reserve(round_up(bytes, kAlignment));
  charge_pool(*this, bytes, 0);
  used += round_up(bytes, kAlignment);
  used_high = std::max(used_high, used);
}

void Pool::give_back(uint64_t bytes) {
  charge_pool(*this, -bytes, 0);
  used -= round_up(bytes, kAlignment);
  if (destroyed && used == 0) trim(0);
}

void Pool::trim(uint64_t keep) {
  if (keep >= reserved) return;
  const uint64_t kept = round_up(std::max(used, keep), kChunkBytes);
  if (kept != reserved) charge_pool(*this, 0, kept - reserved);
  reserved = kept;
}

Pool& find_pool(CUmemoryPool handle) {
  Pool& pool = Pools::get(handle, CUDA_ERROR_INVALID_VALUE);
  require(!pool.destroyed);
  return pool;
}

Pool& graph_pool(Device& device) {
  auto& pools = immortal<std::map<Device*, Pool>>();
  return pools.try_emplace(&device, Pool{&device, Kind::kGraph}).first->second;
}

void trim_pools() {
  for (auto& [handle, pool] : Pools::all()) {
    if (!pool->destroyed) pool->trim(pool->threshold);
  }
}

extern "C" {

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* out, CUdevice ordinal) {
  return api([&] { output(out) = pools_of(device(ordinal)).standard; });
}
CUresult cuDeviceGetMemPool(CUmemoryPool* out, CUdevice ordinal) {
  return api([&] { output(out) = pools_of(device(ordinal)).current; });
}
CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle) {
  return api([&] { make_current(pools_of(device(ordinal)), handle); });
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool* out, CUmemLocation* location,
                                CUmemAllocationType type) {
  return api([&] { output(out) = pools_at(location, type).standard; });
}
CUresult cuMemGetMemPool(CUmemoryPool* out, CUmemLocation* location, CUmemAllocationType type) {
  return api([&] { output(out) = pools_at(location, type).current; });
}
CUresult cuMemSetMemPool(CUmemLocation* location, CUmemAllocationType type, CUmemoryPool handle) {
  return api([&] { make_current(pools_at(location, type), handle); });
}

CUresult cuMemPoolCreate(CUmemoryPool* out, const CUmemPoolProps* properties) {
  return api([&] {
    require(out && properties);
    require(!(properties->handleTypes & CU_MEM_HANDLE_TYPE_FABRIC), CUDA_ERROR_NOT_PERMITTED);
    Pool pool = pool_for(properties->location, properties->allocType);
    pool.limit = properties->maxSize;
    pool.shareable = properties->handleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    require(!pool.shareable || properties->location.type != CU_MEM_LOCATION_TYPE_HOST);
    *out = Pools::add(pool);
  });
}

// The memory stays until the pool's last block is freed.
CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return api([&] {
    Pool& pool = find_pool(handle);
    ChosenPools& pools = pools_like(pool);
    require(handle != pools.standard);
    if (pools.current == handle) pools.current = pools.standard;
    pool.destroyed = true;
    if (pool.used == 0) pool.trim(0);
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  return api([&] { find_pool(handle).trim(keep); });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return api([&] {
    count_query();
    const Pool& pool = find_pool(handle);
    uint64_t& bytes = output(static_cast<uint64_t*>(value));
    switch (attribute) {
      case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        return void(bytes = pool.threshold);
      case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return void(bytes = pool.reserved);
      case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return void(bytes = pool.reserved_high);
      case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return void(bytes = pool.used);
      case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return void(bytes = pool.used_high);
      default:
        *static_cast<int*>(value) = 1;  // Every way of reusing memory is on.
    }
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return api([&] {
    Pool& pool = find_pool(handle);
    const uint64_t& bytes = output(static_cast<uint64_t*>(value));
    require(attribute != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT &&
            attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) pool.threshold = bytes;
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) pool.reserved_high = pool.reserved;
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) pool.used_high = pool.used;
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* out, size_t bytes, CUstream handle) {
  return api([&] {
    Stream& stream = find_stream(handle);
    allocate(out, bytes, find_pool(pools_of(*stream.context->device).current), stream);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* out, size_t bytes, CUmemoryPool pool,
                                 CUstream handle) {
  return api([&] { allocate(out, bytes, find_pool(pool), find_stream(handle)); });
}

CUresult cuMemFreeAsync(CUdeviceptr base, CUstream handle) {
  return api([&] {
    Stream& stream = find_stream(handle);
    if (base == 0) return;
    if (Graph* graph = capturing_graph(stream)) return void(graph->add_free(base));
    const Block& block = block_at(base);
    require(block.pool || block.kind == Kind::kPool ||
            (block.kind == Kind::kPlain && !block.from_ipc));
    free_block(block);
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
