// Running out of memory is seen by several detectors: as the failure, as the leak that led to it,
// as the retries before it. Scripts and `check` get each finding; people get them as one.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/findings/finding.h"

namespace vramtrace {

// For each finding, the index of the `oom` whose story it is part of.
std::vector<std::optional<size_t>> leads_of(const Findings& findings);

// The findings with each part told inside its lead; by severity, then bytes.
Findings stories_of(const Findings& findings);

}  // namespace vramtrace
