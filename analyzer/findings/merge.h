// Merges and orders lists of findings.
#pragma once

#include "analyzer/findings/finding.h"

namespace vramtrace {

// Of the findings at one line with one cause, the worst speaks for all that are as bad; the rest
// are dropped.
Findings merge_by_line(Findings findings);

// By severity, then bytes.
void sort_worst_first(Findings& findings);

}  // namespace vramtrace
