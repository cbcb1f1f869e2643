#include "analyzer/cli/judging.h"

#include <fmt/core.h>

#include "analyzer/base/words.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/output.h"
#include "analyzer/findings/suppressions.h"
#include "analyzer/reports/report.h"

namespace vramtrace {

namespace {

// Only a warning: a job that cannot see the GPU it was meant for may be the very fault.
void warn_of_unseen_gpus(const Job& job, std::set<uint32_t> expected) {
  std::set<uint32_t> seen;
  for (const auto& process : job.processes) {
    for (const auto& [ordinal, gpu] : process->records->gpus)
      seen.insert(process->gpu(ordinal).index);
  }
  std::erase_if(expected, [&](uint32_t index) { return seen.contains(index); });
  if (expected.empty() || seen.empty()) return;
  print_error(
      fmt::format("--expect-gpus names {}, but the job saw only {}, by nvidia-smi's numbers",
                  format_numbered("GPU", expected), format_numbered("GPU", seen)));
}

}  // namespace

Report judge_job(const Job& job, const JudgingOptions& options) {
  FindOptions finding;
  if (options.expect_gpus) {
    finding.expected_gpus = gpus_argument("--expect-gpus", *options.expect_gpus);
    warn_of_unseen_gpus(job, *finding.expected_gpus);
  }
  std::vector<Suppression> rules;
  for (const std::string& path : options.suppress) {
    for (Suppression& rule : read_suppressions(path)) rules.push_back(std::move(rule));
  }
  Report report{job, find_all(job, finding)};
  const size_t found = report.findings.size();
  for (const Suppression& rule : suppress(rules, report.findings)) {
    print_error(rule.place + ": this suppression hid nothing");
  }
  report.suppressed = found - report.findings.size();
  return report;
}

}  // namespace vramtrace
