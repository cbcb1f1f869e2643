// Questions for the job's interpreter. They take the GIL.
#pragma once

#include <optional>

namespace vramtrace::simulator::pytorch {

bool is_python_thread();

// If this thread's line is about to branch on a flag, and one way leads straight to `raise`, the
// value that goes the other way.
std::optional<bool> flag_that_passes_check();

bool has_optimizer();
// Just after an optimizer's step: whether over a tenth of what the job's optimizers are to train
// has had neither a gradient nor a state at any such time. Less may be a head that the loss never
// uses.
bool has_idle_weights();

}  // namespace vramtrace::simulator::pytorch
