#include "analyzer/cli/report.h"

#include <fmt/core.h>
#include <unistd.h>

#include <stdexcept>

#include "analyzer/analyses/fitting/held.h"
#include "analyzer/base/strings.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/reports/report.h"

namespace vramtrace {

namespace {

void require_failure(const Job& job) {
  for (const auto& process : job.processes) {
    if (std::ranges::any_of(process->gpus, [](const GpuUse& use) { return use.at.has_value(); }))
      return;
  }
  throw std::invalid_argument(
      "--at oom: this trace has no process that ran out of memory on a GPU that it was using");
}

}  // namespace

int report_command(const ReportOptions& options) {
  if (!is_any(options.by, {"line", "module"}))
    throw std::invalid_argument(fmt::format("--by '{}': give line or module", options.by));
  const auto rows = count_argument("--top", options.top, "rows");
  LoadOptions loading{.user_code = options.user_code, .redact = options.redact};
  Report::Moment moment = options.at == "end" ? Report::Moment::kEnd : Report::Moment::kPeak;
  if (options.at == "oom") {
    moment = Report::Moment::kFailure;
    loading.complete = add_accounts_at_failure;
  } else if (options.at != "peak" && options.at != "end") {
    moment = Report::Moment::kTime;
    loading.at_ns = time_argument("--at (peak, end, oom or a time)", options.at);
  }

  const Job job = load_with_progress(options.traces, loading);
  if (loading.at_ns && !job.processes.empty())
    require_within_job("--at", options.at, job.duration_ns());
  if (moment == Report::Moment::kFailure && !job.processes.empty()) require_failure(job);
  Report report = judge_job(job, options.judging);
  report.moment = moment;
  report.is_by_module = options.by == "module";
  report.rows = rows;
  if (options.html) write_file(*options.html, render_html(report));
  print(options.json ? render_json(report) : render_text(report, terminal_of(STDOUT_FILENO)));
  return 0;
}

}  // namespace vramtrace
