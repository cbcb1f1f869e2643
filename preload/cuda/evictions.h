// vLLM's sleep mode and torch_memory_saver unmap the memory of PyTorch's cache behind its back, and
// later map new memory there. What lies at those addresses is the cache's, whoever made it.
#pragma once

#include <cstdint>

#include "preload/cuda/account.h"

namespace vramtrace::preload::cuda {

void evict(const AccountLock& lock, uint64_t address, uint64_t bytes, int device, StackId stack);
bool is_evicted(uint64_t address);
// After memory has been mapped at an evicted address.
void restore(uint64_t address, uint64_t bytes, const Call& call);
void forget_evictions(uint64_t address, uint64_t bytes);

}  // namespace vramtrace::preload::cuda
