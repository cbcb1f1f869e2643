// How reports name a site.
#pragma once

#include <string>

#include "analyzer/symbols/site.h"

namespace vramtrace {

// "train.py:88", by format_path. A library's file is relative to where it is installed.
std::string format_place(const Site* site);
// "train.py:88 in resume"
std::string format_place_and_function(const Site* site);

}  // namespace vramtrace
