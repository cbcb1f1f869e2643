// One function for each kind of finding. detectors.cpp has their names.
#pragma once

#include "analyzer/findings/finding.h"

namespace vramtrace {

Findings find_stray_contexts(const Analysis& analysis);
Findings find_idle_contexts(const Analysis& analysis);
Findings find_wrong_gpus(const Analysis& analysis);
Findings find_forks_after_init(const Analysis& analysis);
Findings find_oom(const Analysis& analysis);
Findings find_imbalance(const Analysis& analysis);
Findings find_growth(const Analysis& analysis);
Findings find_sawteeth(const Analysis& analysis);  // The growth that Python's collector ends.
Findings find_idle_caches(const Analysis& analysis);
Findings find_churn(const Analysis& analysis);
Findings find_stalls(const Analysis& analysis);

}  // namespace vramtrace
