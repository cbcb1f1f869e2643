// The growth that no allocation shows.
#pragma once

#include "analyzer/findings/finding.h"

namespace vramtrace {

Findings find_hidden_growth(const Analysis& analysis);
std::string fix_for_hidden_leak(const HiddenLeak& leak);

}  // namespace vramtrace
