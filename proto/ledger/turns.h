// Counts the turns of a job's loops from its marks. Nothing else decides what a step is.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/event.h"
#include "proto/ledger/state.h"

namespace vramtrace::ledger {

// A step begins when the line that began the last one calls backward() again, so a GAN's two calls
// are one step. A pass begins when the model that began the last one is called again, so a model
// and its loss are one pass, and so is a list of layers. Returns the turns that the mark began.
uint32_t add_mark(State& state, const Event& mark);

}  // namespace vramtrace::ledger
