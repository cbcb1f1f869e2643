// One function for each kind of finding. detectors.cpp has their names.
#pragma once

#include "analyzer/analyses/analysis.h"
#include "analyzer/findings/finding.h"

namespace vramtrace {

Findings find_stray_contexts(const Analysis& analysis, const FindOptions& options);
Findings find_idle_contexts(const Analysis& analysis, const FindOptions& options);
Findings find_wrong_gpus(const Analysis& analysis, const FindOptions& options);
Findings find_forks_after_init(const Analysis& analysis, const FindOptions& options);
Findings find_oom(const Analysis& analysis, const FindOptions& options);
Findings find_imbalance(const Analysis& analysis, const FindOptions& options);
Findings find_growth(const Analysis& analysis, const FindOptions& options);
Findings find_idle_caches(const Analysis& analysis, const FindOptions& options);
Findings find_churn(const Analysis& analysis, const FindOptions& options);
Findings find_stalls(const Analysis& analysis, const FindOptions& options);

}  // namespace vramtrace
