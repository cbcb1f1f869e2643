// Every kind of finding.
#include "analyzer/findings/detectors.h"

namespace vramtrace {

namespace {

constexpr std::pair<const char*, Findings (*)(const Analysis&)> kDetectors[] = {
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
  for (const auto& [kind, find] : kDetectors) kinds.emplace_back(kind);
  return kinds;
}

Findings find_all(const Job& job, const FindOptions& options) {
  const Analysis analysis(job, options);
  Findings all;
  for (const auto& [kind, find] : kDetectors) {
    for (Finding& finding : find(analysis)) all.emplace_back(std::move(finding)).kind = kind;
  }
  sort_worst_first(all);
  return all;
}

}  // namespace vramtrace
