// Sparse and deferred arrays, which have no memory of their own and keep alive what is mapped into
// them. An array is named by its array_key().
#pragma once

#include <cstdint>

#include "preload/cuda/account.h"
#include "preload/cuda/api.h"

namespace vramtrace::preload::cuda {

void add_tiled_array(const AccountLock& lock, uint64_t array, bool is_deferred);
void remove_tiled_array(const AccountLock& lock, uint64_t array, const Call& call);

// Maps or unmaps a region, which may cut across those that were mapped before.
void change_tiles(const AccountLock& lock, uint64_t array, const CUarrayMapInfo& change,
                  const Call& call);

}  // namespace vramtrace::preload::cuda
