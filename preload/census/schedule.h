// When a census is taken, and by which thread. None of this acts unless keepers are switched on.
#pragma once

#include <cstdint>

namespace vramtrace::preload::census {

// From the allocator's hook, under its lock. `live_bytes` is 0 when PyTorch does not say.
void note_tensor(uint64_t live_bytes);

// On the thread that ran out of memory, once the allocator's lock is free and before its frames
// unwind.
void search_after_failure();

// Returns whether a census was written.
bool search_now();

}  // namespace vramtrace::preload::census
