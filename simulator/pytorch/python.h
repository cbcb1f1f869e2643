// Two questions for the job's interpreter. They take the GIL, and run no Python code.
#pragma once

#include <optional>

namespace vramtrace::simulator::pytorch {

bool is_python_thread();

// If this thread's line is about to branch on a flag, and one way leads straight to `raise`, the
// value that goes the other way.
std::optional<bool> flag_that_passes_check();

bool has_optimizer();

}  // namespace vramtrace::simulator::pytorch
