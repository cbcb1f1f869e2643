// Stream-ordered pools and graph memory, whose size only a query can tell.
#pragma once

#include <cstdint>

#include "preload/cuda/account.h"
#include "preload/cuda/api.h"

namespace vramtrace::preload::cuda {

// The recorder's name for a pool, from 1. The driver may reuse a destroyed pool's handle while that
// pool's blocks still live.
using PoolId = uint64_t;

// Does nothing for a pool that is known.
void add_pool(CUmemoryPool handle, CUmemLocation location, CUmemAllocationType type);

// Before the call that destroys a pool, so that no other thread asks about a dead handle. Returns 0
// for an unknown pool.
PoolId retire_pool(CUmemoryPool handle);
// The driver keeps a destroyed pool's memory until its last block is freed.
void destroy_pool(PoolId id, StackId stack);
// That call failed.
void restore_pool(PoolId id, CUmemoryPool handle);

// `handle` is null for the current pool of `stream_device`.
Extent add_pooled_block(CUmemoryPool handle, int stream_device, CUdeviceptr address, uint64_t bytes,
                        const Call& call);
void return_to_pool(const AccountLock& lock, PoolId id, uint64_t bytes, StackId stack);
// The device and kind that a block from that pool would have.
Extent pooled_extent(CUmemoryPool handle, int stream_device, Owner owner);

// From now on, graph memory on that device is worth asking about.
void expect_graph_memory(int device);
bool has_graph_memory();

// Whether refresh_pools() has anything to ask.
bool has_pools();
// After a call that may have made pools or graph memory grow or shrink.
void refresh_pools(StackId stack);

}  // namespace vramtrace::preload::cuda
