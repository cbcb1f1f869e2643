// Calls of torch.nn.Module, and the modes in which PyTorch runs.
#pragma once

#include "proto/event.h"

namespace vramtrace::preload::frameworks {

bool is_in_model();

// Before a tensor's kAlloc. A call is marked only when it makes one, which leaves out the modules
// that run on the CPU, such as image transforms.
void mark_model_call();

// kNoGradients, or nothing.
uint16_t gradient_flag();

}  // namespace vramtrace::preload::frameworks
