// Allocations that are freed by their address or handle: plain, pitched, managed, stream-ordered,
// pinned, and arrays.
#pragma once

#include <cstdint>

#include "preload/cuda/account.h"
#include "preload/cuda/pools.h"

namespace vramtrace::preload::cuda {

struct Block {
  Extent extent;         // Only a sparse or deferred array has no bytes.
  uint32_t context = 0;  // Whose teardown frees it. 0 for stream-ordered memory, which survives.
  PoolId pool = 0;
};

// An array's handle, kept apart from addresses.
inline uint64_t array_key(const void* handle) {
  return reinterpret_cast<uintptr_t>(handle) | kSyntheticAddress | kSyntheticAddress >> 1;
}

void add_block(const AccountLock& lock, const Block& block, const Call& call);

// A free is written only once it has succeeded, and by then another thread may have been given the
// same address. So the block is identified before the call, by a serial number, or 0 if unknown.
uint64_t identify_block(uint64_t address);
void remove_block(uint64_t address, uint64_t serial, const Call& call);

// The driver has given the address out again, so the free of its last block is under way.
void remove_stale_block(const AccountLock& lock, uint64_t address);

void remove_blocks_of_context(const AccountLock& lock, uint32_t context);

}  // namespace vramtrace::preload::cuda
