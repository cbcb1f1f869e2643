#include "preload/cuda/pools.h"

#include <algorithm>
#include <map>

#include "preload/cuda/blocks.h"
#include "preload/cuda/captures.h"
#include "preload/cuda/contexts.h"
#include "preload/cuda/driver.h"

namespace vramtrace::preload::cuda {

namespace {

enum class Backing : uint8_t { kDevice, kHost, kManaged };

struct Pool {
  Pool(CUmemoryPool named, int on_device, Backing backed_by)
      : handle(named), device(on_device), backing(backed_by), reserved(device, Memory::kCache) {}

  CUmemoryPool handle;  // Null once the job has set about destroying it.
  int device;           // -1 if its location is no GPU. Its blocks then go by their streams.
  Backing backing;
  bool destroyed = false;
  uint64_t used = 0;
  Level reserved;
};

struct GraphMemory {
  explicit GraphMemory(int device)
      : reserved(device, Memory::kCache), used(device, Memory::kPooled) {}

  Level reserved;
  Level used;
};

struct Pools {
  PoolId last_id = 0;
  std::map<PoolId, Pool> pools;
  std::map<CUmemoryPool, PoolId> ids;
  std::map<int, GraphMemory> graphs;
};

Pools& all(const AccountLock& /*lock*/) {
  static auto& instance = *new Pools;
  return instance;
}

constinit std::atomic<bool> any_pools = false;
constinit std::atomic<bool> any_graph_memory = false;

PoolId find(const AccountLock& lock, CUmemoryPool handle) {
  const auto found = all(lock).ids.find(handle);
  return found != all(lock).ids.end() ? found->second : 0;
}

PoolId add(const AccountLock& lock, CUmemoryPool handle, int device, Backing backing) {
  const PoolId id = all(lock).ids[handle] = ++all(lock).last_id;
  all(lock).pools.try_emplace(id, handle, device, backing);
  return id;
}

void refresh(const AccountLock& lock, Pool& pool, StackId stack) {
  if (pool.backing != Backing::kDevice) return;
  cuuint64_t reserved = pool.destroyed && pool.used == 0 ? 0 : pool.reserved.bytes();
  if (pool.handle != nullptr && !any_capture()) {
    driver.pool_attribute(pool.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
  }
  // Another thread's free may be done in the driver and not yet here.
  pool.reserved.set(lock, std::max<uint64_t>(reserved, pool.used), stack);
}

void refresh(const AccountLock& lock, int device, GraphMemory& memory, StackId stack) {
  cuuint64_t reserved = 0;
  cuuint64_t used = 0;
  if (any_capture() ||
      !driver.graph_memory(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved) ||
      !driver.graph_memory(device, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used)) {
    return;
  }
  // In this order the used part always lies inside the reserved one.
  used = std::min(used, reserved);
  if (used < memory.used.bytes()) memory.used.set(lock, used, stack);
  memory.reserved.set(lock, reserved, stack);
  memory.used.set(lock, used, stack);
}

int device_of(CUdeviceptr address, int otherwise) {
  int device = -1;
  const bool known = !any_capture() && driver.pointer_attribute(
                                           &device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
  return known && is_device(device) ? device : otherwise;
}

Memory kind_of_block(Backing backing, Owner owner) {
  if (backing == Backing::kHost) return Memory::kPinned;
  if (backing == Backing::kManaged) return Memory::kDirect;
  return owner <= Owner::kJobPool ? Memory::kPooled : Memory::kTensor;
}

Extent extent_in(const Pool& pool, int stream_device, Owner owner) {
  return {.device = pool.device >= 0 ? pool.device : stream_device,
          .kind = kind_of_block(pool.backing, owner),
          .is_managed = pool.backing == Backing::kManaged};
}

}  // namespace

void add_pool(CUmemoryPool handle, CUmemLocation location, CUmemAllocationType type) {
  const bool on_device = location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const int device = on_device ? location.id : -1;
  const Backing pinned = on_device ? Backing::kDevice : Backing::kHost;
  const AccountLock lock;
  if ((on_device && !is_device(device)) || find(lock, handle) != 0) return;
  add(lock, handle, device, type == CU_MEM_ALLOCATION_TYPE_MANAGED ? Backing::kManaged : pinned);
}

PoolId retire_pool(CUmemoryPool handle) {
  const AccountLock lock;
  const PoolId id = find(lock, handle);
  if (all(lock).ids.erase(handle) == 0) return id;
  Pool& pool = all(lock).pools.at(id);
  refresh(lock, pool, 0);  // The last chance to ask.
  pool.handle = nullptr;
  return id;
}

void destroy_pool(PoolId id, StackId stack) {
  const AccountLock lock;
  all(lock).pools.at(id).destroyed = true;
  return_to_pool(lock, id, 0, stack);
}

void restore_pool(PoolId id, CUmemoryPool handle) {
  const AccountLock lock;
  all(lock).ids[handle] = id;
  all(lock).pools.at(id).handle = handle;
}

Extent add_pooled_block(CUmemoryPool handle, int stream_device, CUdeviceptr address, uint64_t bytes,
                        const Call& call) {
  const bool named = handle != nullptr;
  if (!named && !driver.device_pool(&handle, stream_device)) return {};
  const AccountLock lock;
  PoolId id = find(lock, handle);
  if (id == 0) {
    id = add(lock, handle, named ? device_of(address, stream_device) : stream_device,
             Backing::kDevice);
  }
  Pool& pool = all(lock).pools.at(id);
  // The driver has freed whatever had this address, and the pool must not count both.
  remove_stale_block(lock, address);
  pool.used += bytes;
  any_pools = true;
  refresh(lock, pool, call.stack);
  Extent extent = extent_in(pool, stream_device, call.owner);
  extent.address = address;
  extent.bytes = bytes;
  add_block(lock, {.extent = extent, .pool = id}, call);
  return extent;
}

void return_to_pool(const AccountLock& lock, PoolId id, uint64_t bytes, StackId stack) {
  Pool& pool = all(lock).pools.at(id);
  pool.used -= bytes;
  refresh(lock, pool, stack);
  if (pool.destroyed && pool.used == 0) all(lock).pools.erase(id);
}

Extent pooled_extent(CUmemoryPool handle, int stream_device, Owner owner) {
  const AccountLock lock;
  if (const PoolId id = find(lock, handle))
    return extent_in(all(lock).pools.at(id), stream_device, owner);
  return {.device = stream_device, .kind = kind_of_block(Backing::kDevice, owner)};
}

void expect_graph_memory(int device) {
  if (!is_device(device)) return;
  const AccountLock lock;
  all(lock).graphs.try_emplace(device, device);
  any_graph_memory = true;
  any_pools = true;
}

bool has_pools() { return any_pools.load(std::memory_order_relaxed); }
bool has_graph_memory() { return any_graph_memory.load(std::memory_order_relaxed); }

void refresh_pools(StackId stack) {
  if (!has_pools()) return;
  const AccountLock lock;
  for (auto& [id, pool] : all(lock).pools) refresh(lock, pool, stack);
  for (auto& [device, memory] : all(lock).graphs) refresh(lock, device, memory, stack);
}

}  // namespace vramtrace::preload::cuda
