// Tells the recorder where a job depends on made-up values, and what its optimizers do.
#pragma once

#include "proto/caveat.h"
#include "simulator/pytorch/frame.h"

namespace vramtrace::simulator::pytorch {

void find_recorder();
void tell(Caveat caveat);

// Python is about to be given the elements of `source`. This may choose the frame's flag.
void begin_read(Frame& frame, const Operand& source);
// For a while after Python has read made-up integers, each outermost operator is checked for them.
bool is_following_integers();
void follow_made_up_integers(const Frame& frame, const Operands& out);

void note_convolution();
// At each outermost operator.
void look_for_optimizer();
void note_optimizer_step();

}  // namespace vramtrace::simulator::pytorch
