#include "analyzer/cli/report.h"

#include <fmt/core.h>
#include <unistd.h>

#include <mutex>
#include <set>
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

// Nothing when the text names another kind of moment.
std::optional<std::string> scope_argument(const std::string& at) {
  constexpr std::string_view kPrefix = "scope:";
  if (at.starts_with(kPrefix)) return printable(at.substr(kPrefix.size()));
  const bool is_time = trim(at).find_first_of("0123456789.-+") == 0 || trim(at).empty();
  if (is_time || is_any(at, {"peak", "end", "oom"})) return std::nullopt;
  return printable(at);
}

void require_scope(const Job& job, const std::string& name, const std::set<std::string>& known) {
  constexpr size_t kMostNames = 10;
  if (known.contains(name) || job.processes.empty()) return;
  std::vector<std::string> names(known.begin(), known.end());
  if (names.size() > kMostNames) {
    names.resize(kMostNames);
    names.emplace_back("...");
  }
  throw std::invalid_argument(fmt::format(
      "--at '{}': expected peak, end, oom, a time such as 2.5s, or a scope. This trace has {}",
      name, names.empty() ? "no scope" : "the scopes " + join(names, ", ")));
}

}  // namespace

int report_command(const ReportOptions& options) {
  if (!is_any(options.by, {"line", "module"}))
    throw std::invalid_argument(fmt::format("--by '{}': give line or module", options.by));
  const auto rows = count_argument("--top", options.top, "rows");
  LoadOptions loading{
      .user_code = options.user_code, .complete = add_scopes, .redact = options.redact};
  Report::Moment moment = options.at == "end" ? Report::Moment::kEnd : Report::Moment::kPeak;
  const std::optional<std::string> scope = scope_argument(options.at);
  std::mutex mutex;
  std::set<std::string> known_scopes;
  if (scope) {
    moment = Report::Moment::kScope;
    loading.complete = [&](Process& process) {
      add_scopes(process);
      {
        const std::lock_guard lock(mutex);
        for (const Scope& one : process.scopes) known_scopes.insert(one.name);
      }
      choose_scope(process, *scope);
    };
  } else if (options.at == "oom") {
    moment = Report::Moment::kFailure;
    loading.complete = [](Process& process) {
      add_scopes(process);
      add_accounts_at_failure(process);
    };
  } else if (options.at != "peak" && options.at != "end") {
    moment = Report::Moment::kTime;
    loading.at_ns = time_argument("--at (peak, end, oom, a time or scope:NAME)", options.at);
  }

  const Job job = load_with_progress(options.traces, loading);
  if (loading.at_ns && !job.processes.empty())
    require_within_job("--at", options.at, job.duration_ns());
  if (moment == Report::Moment::kFailure && !job.processes.empty()) require_failure(job);
  if (scope) require_scope(job, *scope, known_scopes);
  Report report = judge_job(job, options.judging);
  report.moment = moment;
  report.is_by_module = options.by == "module";
  report.rows = rows;
  if (scope) {
    report.scope = *scope;
    report.scope_keepers = keepers_of_scopes(job);
  }
  if (options.html) write_file(*options.html, render_html(report));
  print(options.json ? render_json(report) : render_text(report, terminal_of(STDOUT_FILENO)));
  return 0;
}

}  // namespace vramtrace
