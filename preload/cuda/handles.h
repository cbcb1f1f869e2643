// Streams, events, modules and graphs: how many that each line made are alive.
#pragma once

#include <cstdint>

#include "preload/cuda/contexts.h"

namespace vramtrace::preload::cuda {

// A library belongs to no context, and is counted under the current one's GPU.
void add_handle(Handle kind, const void* handle, Context context, StackId stack);
// Before the call that destroys it, since another thread may at once be given the same value.
void remove_handle(Handle kind, const void* handle);
void remove_handles_of_context(const AccountLock& lock, uint32_t context);

}  // namespace vramtrace::preload::cuda
