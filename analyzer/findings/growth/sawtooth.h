// growth that Python's cycle collector ends again and again.
#pragma once

#include "analyzer/findings/finding.h"

namespace vramtrace {

Findings find_sawteeth(const Job& job);

}  // namespace vramtrace
