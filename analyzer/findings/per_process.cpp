#include "analyzer/findings/per_process.h"

#include "analyzer/base/words.h"
#include "analyzer/findings/merge.h"

namespace vramtrace {

Findings find_in_each_process(const Job& job, const std::function<Findings(const Process&)>& find) {
  Findings all;
  for (const auto& process : job.processes) {
    for (Finding& finding : find(*process)) all.push_back(std::move(finding));
  }
  Findings merged = merge_by_line(std::move(all));
  for (Finding& finding : merged) {
    if (!finding.gpus.empty()) finding.summary += " on " + format_numbered("GPU", finding.gpus);
  }
  return merged;
}

Finding finding_at(const Process& process, uint32_t stack, uint16_t device, Severity severity) {
  Finding finding{.severity = severity};
  finding.blame_stack(process, stack);
  finding.add_process(process);
  if (device != ledger::kHost) finding.gpus.insert(process.gpu(device).index);
  return finding;
}

}  // namespace vramtrace
