// NCCL connects at first use. Its own thread then takes the buffers, while the job's thread waits.
#pragma once

#include <atomic>

#include "preload/stacks/capture.h"

namespace vramtrace::preload::cuda {

// The collective that some thread of the job is in, or 0.
inline constinit std::atomic<StackId> running_collective = 0;

// On a thread of NCCL's, the stack's origin is that collective and not the thread's start.
inline Captured capture_memory_stack(NativeFrames frames) {
  const Captured captured = capture_stack(frames);
  if (!captured.in_nccl || this_thread.origin == 0) return captured;
  const StackId collective = running_collective.load();
  if (collective == 0 || this_thread.backward != 0 || python::LiveFrame::innermost())
    return captured;
  const ScopedValue origin(this_thread.origin, collective);
  return capture_stack(frames);
}

}  // namespace vramtrace::preload::cuda
