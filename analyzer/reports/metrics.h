// A job as it is now, in Prometheus's text format. See docs/dashboards.md.
#pragma once

#include <string>

#include "analyzer/reports/report.h"

namespace vramtrace {

// However large the job, the number of series has a bound. All its processes are of one run.
std::string render_metrics(const Report& report, uint64_t now_unix_ns);

}  // namespace vramtrace
