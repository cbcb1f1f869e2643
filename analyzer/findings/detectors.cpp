// Every kind of finding.
#include "analyzer/findings/finding.h"
#include "analyzer/findings/merge.h"

namespace vramtrace {

Findings find_forks_after_init(const Job& job, const FindOptions& options);
Findings find_churn(const Job& job, const FindOptions& options);
Findings find_idle_caches(const Job& job, const FindOptions& options);
Findings find_stalls(const Job& job, const FindOptions& options);
Findings find_growth(const Job& job, const FindOptions& options);
Findings find_idle_contexts(const Job& job, const FindOptions& options);
Findings find_imbalance(const Job& job, const FindOptions& options);
Findings find_oom(const Job& job, const FindOptions& options);
Findings find_stray_contexts(const Job& job, const FindOptions& options);
Findings find_wrong_gpus(const Job& job, const FindOptions& options);

namespace {

struct Detector {
  const char* kind;
  Findings (*find)(const Job&, const FindOptions&);
};

constexpr Detector kDetectors[] = {
    {"stray-context", find_stray_contexts},
    {"idle-context", find_idle_contexts},
    {"wrong-gpu", find_wrong_gpus},
    {"fork-after-init", find_forks_after_init},
    {"oom", find_oom},
    {"imbalance", find_imbalance},
    {"growth", find_growth},
    {"idle-cache", find_idle_caches},
    {"churn", find_churn},
    {"stall", find_stalls},
};

}  // namespace

std::vector<std::string> finding_kinds() {
  std::vector<std::string> kinds;
  for (const Detector& detector : kDetectors) kinds.emplace_back(detector.kind);
  return kinds;
}

Findings find_all(const Job& job, const FindOptions& options) {
  Findings all;
  for (const Detector& detector : kDetectors) {
    for (Finding& finding : detector.find(job, options)) {
      finding.kind = detector.kind;
      all.push_back(std::move(finding));
    }
  }
  sort_worst_first(all);
  return all;
}

}  // namespace vramtrace
