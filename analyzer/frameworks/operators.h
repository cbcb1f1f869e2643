// PyTorch's operators, as a native stack shows them.
#pragma once

#include <string>

#include "analyzer/symbols/site.h"

namespace vramtrace {

// The outermost, which is the one that the job called: "linear", and not "mm". Empty without one.
std::string operator_in(const Sites& sites);

}  // namespace vramtrace
