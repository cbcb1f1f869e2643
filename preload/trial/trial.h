// Ends a trial of `vramtrace fit` after its steps: the calling thread then never returns. None of
// this acts in any other job.
#pragma once

#include "proto/event.h"

namespace vramtrace::preload::trial {

// Call these from guarded code, once the mark or the record is written.
void after_mark(Mark mark);
void note_optimizer();
void after_optimizer_step();

}  // namespace vramtrace::preload::trial
