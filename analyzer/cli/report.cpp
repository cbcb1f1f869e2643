#include "analyzer/cli/report.h"

#include <unistd.h>

#include "analyzer/cli/arguments.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/reports/report.h"

namespace vramtrace {

int report_command(const ReportOptions& options) {
  LoadOptions loading{.user_code = options.user_code};
  Report::Moment moment = options.at == "end" ? Report::Moment::kEnd : Report::Moment::kPeak;
  if (options.at != "peak" && options.at != "end") {
    moment = Report::Moment::kTime;
    loading.at_ns = time_argument("--at (peak, end or a time)", options.at);
  }

  const Job job = load_with_progress(options.traces, loading);
  if (loading.at_ns && !job.processes.empty())
    require_within_job("--at", options.at, job.duration_ns());
  Report report = judge_job(job, options.judging);
  report.moment = moment;
  if (options.html) write_file(*options.html, render_html(report));
  print(options.json ? render_json(report) : render_text(report, terminal_of(STDOUT_FILENO)));
  return 0;
}

}  // namespace vramtrace
