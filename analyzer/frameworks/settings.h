// The setting with which a library applies a remedy. tests/remedies/ checks the names against the
// libraries' sources.
#pragma once

#include <string_view>

#include "analyzer/symbols/site.h"

namespace vramtrace {

// `remedy` is its name in the JSON. Empty when no library on the stack has one.
std::string_view setting_for(std::string_view remedy, const Sites& sites);

}  // namespace vramtrace
