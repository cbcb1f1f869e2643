// Merges, orders and shortens lists of findings.
#pragma once

#include "analyzer/findings/finding.h"

namespace vramtrace {

// Of the findings at one line, the worst speaks for all that are as bad; the rest are dropped.
Findings merge_by_line(Findings findings);

// By severity, then bytes.
void sort_worst_first(Findings& findings);

// Leaves the first `most` notes, and all that is worse.
void cap_notes(Findings& findings, size_t most);

}  // namespace vramtrace
