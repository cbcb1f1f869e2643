// Counts what each GPU is given to do.
#pragma once

#include <cstdint>

#include "preload/base/thread_state.h"
#include "proto/event.h"

namespace vramtrace::preload::cuda {

// All five ignore device -1.

// At a call's entry, where a gap ends: the call itself may block for as long as the GPU is busy.
void begin_work(int device, Work kind);
void count_work(int device, Work kind, uint64_t bytes);
// After a launch in the current context was counted. See routine_launches.h.
void vouch_for_launches(int device);
// A call that needs the context but is not work.
void count_touch(int device);
// Returns the stack that it wrote.
StackId count_wait(int device, Work kind, uint64_t start_time);

void write_work_counts();

}  // namespace vramtrace::preload::cuda
