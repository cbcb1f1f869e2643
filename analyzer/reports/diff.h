// What `vramtrace diff` prints.
#pragma once

#include <string>

#include "analyzer/analyses/comparison.h"
#include "analyzer/reports/terminal/terminal.h"

namespace vramtrace {

std::string render_diff_text(const Comparison& comparison, const Terminal& terminal = {});
std::string render_diff_json(const Comparison& comparison);

}  // namespace vramtrace
