// What `vramtrace fit` and the processes of one of its trials tell each other.
#pragma once

#include <cstdint>

namespace vramtrace::trial {

// "PID STEPS PASSES FOLDER": who runs the trial, when it is to stop, and where its processes
// report.
inline constexpr const char* kOrders = "VRAMTRACE_TRIAL";

// The folder of the file guard, which has the first two below.
inline constexpr const char* kGuardFolder = "VRAMTRACE_TRIAL_GUARD";
inline constexpr const char* kWrittenFiles = "/written";  // Under their absolute paths.
inline constexpr const char* kRemovedFiles = "/removed";  // Likewise, as marks.
// Folders that the guard leaves alone, a line for each.
inline constexpr const char* kUnguarded = "VRAMTRACE_TRIAL_UNGUARDED";

// Rust's crates rename files without libc, so that system call raises SIGSYS in a trial, unless its
// sixth argument is this.
inline constexpr uint32_t kRenamePermit = 0x7672616d;

// A process keeps this in a file that is named by its pid.
struct Progress {
  enum class State : uint32_t {
    kRunning,
    kDone,    // It has made its steps, and waits to be killed. So do the next two.
    kGaveUp,  // It went on and on without finishing a step, or without ceasing to grow.
    kRanOut,
  };

  State state = State::kRunning;
  uint32_t steps = 0;
  uint32_t backward_passes = 0;
  uint32_t last_growing_step = 0;  // The latest that raised the peak by a hundredth.
};

}  // namespace vramtrace::trial
