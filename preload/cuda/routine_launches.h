// A launch-bound job starts a kernel every few microseconds, and most of those launches say nothing
// new: the kernel is known, the GPU is the job's main one, and it was given work a moment ago. They
// are only counted, with no guard, so nothing here may throw or change errno.
#pragma once

#include "preload/base/clock.h"
#include "preload/base/thread_state.h"
#include "preload/cuda/driver.h"
#include "preload/cuda/first_launches.h"

namespace vramtrace::preload::cuda {

// A launch that was looked at in full vouches for those of the next moment. So a gap can be taken
// for that much longer than it was.
inline bool is_vouched_for() { return thread_clock.is_recent(this_thread.routine.ticks); }

inline bool is_routine_launch(const void* kernel) {
  const ThreadState& thread = this_thread;
  if (thread.in_driver || thread.in_recorder || !is_vouched_for()) return false;
  CUcontext context = nullptr;
  return driver.current_context(&context) && context == thread.routine.context &&
         was_launched(kernel, thread.routine.device);
}

// Returns false when the call took a while, and has to be looked at after all.
inline bool count_routine_launch() {
  if (!is_vouched_for()) return false;
  std::atomic<uint64_t>& count = *this_thread.routine.count;
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  return true;
}

}  // namespace vramtrace::preload::cuda
