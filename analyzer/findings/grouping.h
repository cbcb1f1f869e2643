// Running out of memory is seen by several detectors: as the failure, as the leak that led to it,
// as the retries before it. Scripts and `check` get each finding; people get them as one.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/findings/finding.h"

namespace vramtrace {

// For each finding, the index of the `oom` that it is part of.
std::vector<std::optional<size_t>> leads_of(const Findings& findings);

// The findings as people are shown them: each part inside its lead, and only the largest notes of
// each kind. By severity, then bytes.
Findings groups_of(const Findings& findings);

}  // namespace vramtrace
