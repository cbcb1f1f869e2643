// The operators whose results have a size that depends on values.
#pragma once

#include "proto/caveat.h"
#include "simulator/pytorch/rules.h"

namespace vramtrace::simulator::pytorch {

struct Sizing {
  std::optional<int64_t> count;  // The answer, when the operator asks the GPU for its size.
  std::optional<Caveat> caveat;
};

// Nothing for any other operator. `name` is one of sizing_rules().
Sizing sizing_of(std::string_view name, const Operands& in);
Rules sizing_rules();

}  // namespace vramtrace::simulator::pytorch
