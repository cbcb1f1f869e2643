// What a job holds at this moment, by GPU, process and line.
#pragma once

#include <string>

#include "analyzer/reports/report.h"

namespace vramtrace {

// With `terminal.rows`, it has at most that many lines.
std::string render_top(const Report& report, const Terminal& terminal, uint64_t now_unix_ns);

}  // namespace vramtrace
