// The parts of a report that have a file of their own, or that `vramtrace fit` shows too.
#pragma once

#include "analyzer/reports/report.h"
#include "analyzer/reports/terminal/layout.h"

namespace vramtrace {

void write_finding(Page& page, const Finding& finding);
void write_accounts(Page& page, const Report& report);
void write_scopes(Page& page, const Report& report);

}  // namespace vramtrace
