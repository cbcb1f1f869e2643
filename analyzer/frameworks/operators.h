// PyTorch's operators, as a native stack shows them.
#pragma once

#include <string>
#include <string_view>

#include "analyzer/symbols/site.h"

namespace vramtrace {

// The outermost, which is the one that the job called: "linear", and not "mm". Empty without one.
std::string operator_in(const Sites& sites);

// Whether the operator only puts data on the GPU, and computes nothing from what is there.
bool is_transfer(std::string_view name);

}  // namespace vramtrace
