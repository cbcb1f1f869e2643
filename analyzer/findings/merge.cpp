#include "analyzer/findings/merge.h"

#include <algorithm>
#include <span>

#include "analyzer/base/groups.h"

namespace vramtrace {

Findings merge_by_line(Findings findings) {
  Findings merged;
  for (Findings& shared : group_by(std::move(findings), [](const Finding& one) {
         return std::pair(one.blame.lines, one.cause);
       })) {
    std::ranges::stable_sort(shared, {}, &Finding::severity);
    Finding& worst = merged.emplace_back(std::move(shared.front()));
    for (const Finding& other : std::span(shared).subspan(1)) {
      if (other.severity != worst.severity) break;
      for (const Process* process : other.processes) worst.add_process(*process);
      for (const Site* site : other.other_sites) worst.add_other_site(site);
      worst.gpus.insert(other.gpus.begin(), other.gpus.end());
      worst.bytes += other.bytes;
    }
  }
  return merged;
}

void sort_worst_first(Findings& findings) {
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    return std::pair(finding.severity, UINT64_MAX - finding.bytes);
  });
}

}  // namespace vramtrace
