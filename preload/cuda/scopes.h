// The job's scopes. It may enter them before it starts CUDA, when there is no trace to write to.
#pragma once

namespace vramtrace::preload::cuda {

void enter_scope(const char* name);
// Null stands for the latest.
void leave_scope(const char* name);

// Once the trace is open, and before anything is tracked.
void write_early_scopes();

}  // namespace vramtrace::preload::cuda
