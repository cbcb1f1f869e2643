// What the GPU held at a failure, by role.
#pragma once

#include <vector>

#include "analyzer/analyses/fitting/shortfall.h"
#include "analyzer/findings/oom/explanation.h"

namespace vramtrace {

// They add up to all that was in use on the GPU.
std::vector<HeldRow> held_rows(const Shortfall& shortfall);

}  // namespace vramtrace
