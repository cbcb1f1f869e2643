// What to change about a leak.
#pragma once

#include <string>

#include "analyzer/analyses/leaks.h"

namespace vramtrace {

std::string fix_for_leak(const Leak& leak);

}  // namespace vramtrace
