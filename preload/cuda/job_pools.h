// Pools that the job keeps itself, and whose blocks it reports. What such a pool takes from CUDA is
// cache, and its blocks lie inside that.
#pragma once

#include "preload/cuda/account.h"

namespace vramtrace::preload::cuda {

void grow_job_pool(const AccountLock& lock, const Extent& reserve);
// Also frees the blocks that lay there, as when an arena is dropped whole. No line gave those
// back, so their frees have no stack.
void shrink_job_pool(const AccountLock& lock, const Extent& reserve);

// A block outside every reserve is counted already, as direct memory. It only gets a note.
void add_job_pool_block(const AccountLock& lock, const Extent& block, StackId stack);
void remove_job_pool_block(const AccountLock& lock, uint64_t address, StackId stack);

}  // namespace vramtrace::preload::cuda
