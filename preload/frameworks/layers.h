// The instance of torch.nn.Module for which a thread is working.
#pragma once

#include <cstdint>

#include "preload/base/thread_state.h"
#include "preload/stacks/python_stack.h"

namespace vramtrace::preload::frameworks {

// The id of its Layer record, which is written when it is new. The instance must be alive.
uint32_t layer_id(const void* instance);
// How many there have been.
uint32_t layer_count();

// The innermost that is being called, built or moved. Inside backward(), the one whose call made
// the running node. The arguments are the thread's own.
uint32_t running_layer(StackId stack, python::LiveFrame innermost);

}  // namespace vramtrace::preload::frameworks
