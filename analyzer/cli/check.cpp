#include "analyzer/cli/check.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/findings/suppressions.h"
#include "analyzer/model/coverage.h"
#include "analyzer/reports/phrases.h"
#include "analyzer/reports/report.h"

namespace vramtrace {

namespace {

// For each kind that counts, the mildest severity that fails.
using Thresholds = std::map<std::string, Severity>;

void add_threshold(const std::string& item, Thresholds& thresholds) {
  const size_t colon = item.find(':');
  const std::string level = colon == std::string::npos ? "warning" : item.substr(colon + 1);
  for (const Severity severity : {Severity::kError, Severity::kWarning, Severity::kNote}) {
    if (level != name_of(severity)) continue;
    const std::string kind = item.substr(0, colon);
    for (const std::string& one : kind == "all" ? finding_kinds() : std::vector{parse_kind(kind)}) {
      thresholds[one] = severity;
    }
    return;
  }
  throw std::invalid_argument(fmt::format("\"{}\" is not error, warning or note", level));
}

Thresholds thresholds_argument(const std::vector<std::string>& lists) {
  Thresholds thresholds;
  if (lists.empty()) add_threshold("all", thresholds);
  for (const std::string& list : lists) {
    for (const std::string& item : list_argument("--fail-on", list)) {
      try {
        if (item != "none") add_threshold(item, thresholds);
      } catch (const std::invalid_argument& error) {
        throw std::invalid_argument(fmt::format("--fail-on: {}", error.what()));
      }
    }
  }
  return thresholds;
}

// Of the peaks over the limit, the largest speaks for the rest.
std::optional<std::string> describe_excess(const Job& job, uint64_t limit) {
  const Process* owner = nullptr;
  const GpuUse* largest = nullptr;
  uint64_t peak = 0;
  size_t count = 0;
  for (const auto& process : job.processes) {
    for (const GpuUse& use : process->gpus) {
      const uint64_t bytes = use.highest.bytes;
      if (bytes <= limit) continue;
      ++count;
      if (bytes <= peak) continue;
      owner = process.get();
      largest = &use;
      peak = bytes;
    }
  }
  if (largest == nullptr) return std::nullopt;
  return fmt::format("the peak of {} on GPU {} ({}) is {} over --max-peak {}{}{}",
                     format_size(peak), largest->gpu.index, owner->label(),
                     format_size(peak - limit), format_size(limit),
                     largest->peak.total_bytes() <= limit ? ", with memory that was not live" : "",
                     count > 1 ? fmt::format("; {} peaks are over", count) : "");
}

}  // namespace

int check_command(const CheckOptions& options) {
  const Thresholds thresholds = thresholds_argument(options.fail_on);
  const uint64_t limit =
      options.max_peak ? size_argument("--max-peak", *options.max_peak) : UINT64_MAX;
  const Job job =
      load_with_progress(options.traces, {.user_code = options.user_code, .complete = add_scopes});
  const Report report = judge_job(job, options.judging);

  std::vector<std::string> reasons;
  if (!job.used_a_gpu()) {
    reasons.emplace_back("nothing was recorded on any GPU");
  }
  const Coverage coverage = coverage_of(job);
  std::vector<std::string> unseen = coverage.gaps;
  if (!thresholds.empty())
    unseen.insert(unseen.end(), coverage.lost_lines.begin(), coverage.lost_lines.end());
  for (const std::string& reason : unseen) {
    if (!options.allow_partial) reasons.push_back(reason + ", so a problem may be out of sight");
  }
  const auto fails = [&](const Finding& finding) {
    const auto threshold = thresholds.find(finding.kind);
    return threshold != thresholds.end() && finding.severity <= threshold->second;
  };
  const auto leads = leads_of(report.findings);
  for (size_t at = 0; at < leads.size(); ++at) {
    const Finding& finding = report.findings[at];
    if (!fails(finding) || (leads[at] && fails(report.findings[*leads[at]]))) continue;
    reasons.push_back(fmt::format("{} at {}", finding.kind, format_place(finding.blame.site)));
  }
  if (const auto excess = describe_excess(job, limit)) reasons.push_back(*excess);

  // Such a job's peak and findings say nothing of the work that it was to do.
  if (const auto failure = failure_of(job);
      reasons.empty() && failure && failure->is_before_first_step) {
    reasons.push_back(describe_failure(job, *failure));
  }

  const std::string limit_of_pass =
      unseen.empty() ? coverage.limit : "on the part that was recorded";
  std::string verdict = "\n";
  if (reasons.empty())
    verdict += fmt::format("check passed{}{}\n", limit_of_pass.empty() ? "" : " ", limit_of_pass);
  for (const std::string& reason : reasons) verdict += fmt::format("check failed: {}\n", reason);
  print(render_text(report, terminal_of(STDOUT_FILENO)) + verdict);
  return reasons.empty() ? 0 : 1;
}

}  // namespace vramtrace
