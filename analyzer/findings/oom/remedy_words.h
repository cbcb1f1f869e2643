// What to say of a remedy.
#pragma once

#include "analyzer/analyses/fitting/remedies.h"
#include "analyzer/findings/oom/explanation.h"

namespace vramtrace {

Advice advice_for(const Remedy& remedy, const Shortfall& shortfall);

}  // namespace vramtrace
