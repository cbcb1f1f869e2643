// The versions, settings and GPUs that a trace describes itself with.
#pragma once

#include <string_view>

namespace vramtrace::preload::cuda {

// The recorder's version and the variables on the allow-list.
void write_environment_facts();

// CUDA_VISIBLE_DEVICES as the job left it, which shows a change that came too late.
void write_final_facts();

// The calling line has set that variable, after CUDA had started.
void note_assignment(std::string_view variable);

// The driver's versions and every visible GPU.
void write_gpus();
int gpu_count();

// Python, PyTorch and the runtime, as far as they are loaded.
void write_library_facts();

}  // namespace vramtrace::preload::cuda
