#include "analyzer/cli/top.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <stdexcept>
#include <thread>

#include "analyzer/base/host.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/cli/screen.h"
#include "analyzer/reports/export/output_file.h"
#include "analyzer/reports/metrics.h"
#include "analyzer/reports/terminal/layout.h"
#include "analyzer/reports/terminal/top.h"
#include "analyzer/trace/directory.h"

namespace vramtrace {

namespace {

using std::chrono::nanoseconds;

constexpr nanoseconds kLeastInterval = std::chrono::milliseconds(100);
// The job needs its cores: top rests at least this many times as long as it computed.
constexpr int kRestFactor = 9;

nanoseconds processor_time() {
  return nanoseconds(std::clock() * (1'000'000'000 / CLOCKS_PER_SEC));
}

std::string top_frame(const std::function<std::string(const Terminal&)>& render, nanoseconds rest) {
  Terminal terminal = terminal_of(STDOUT_FILENO);
  if (terminal.rows == 0) terminal.rows = 24;
  if (terminal.columns == 0) terminal.columns = 80;
  if (terminal.rows < 3) return render(terminal);
  terminal.rows -= 1;
  Page footer(terminal);
  footer.clipped(
      paint(Style::kFaint, fmt::format("every {}; q quits", format_duration(rest.count()))));
  std::string lines = render(terminal);
  return lines.append(less_or_zero(terminal.rows, std::ranges::count(lines, '\n')), '\n') +
         footer.take();
}

// Reads the trace again and again. Trouble may pass, as when a process is just starting.
class Watcher {
 public:
  Watcher(const TopOptions& options, const LoadOptions& loading, nanoseconds interval)
      : traces_(options.traces), loading_(loading), interval_(interval) {}

  // Returns how long to rest before the next.
  nanoseconds read() {
    const nanoseconds time_before = processor_time();
    now_ns = unix_now_ns();
    report.reset();
    try {
      job_.processes.clear();
      job_ = load_job(traces_, loading_, std::move(job_.code));
      report.emplace(Report{job_, find_all(job_)});
    } catch (const std::runtime_error& error) {
      trouble = printable(error.what());
    }
    return std::max(interval_, kRestFactor * (processor_time() - time_before));
  }

  uint64_t now_ns = 0;
  std::optional<Report> report;
  std::string trouble;  // When there is no report.

 private:
  const std::vector<std::string>& traces_;
  const LoadOptions& loading_;
  nanoseconds interval_;
  Job job_;
};

void show_screen(Watcher& watcher) {
  Screen screen;
  screen.draw("vramtrace: reading the trace");
  const auto render = [&](const Terminal& terminal) {
    if (watcher.report) return render_top(*watcher.report, terminal, watcher.now_ns);
    Page page(terminal);
    page.line("vramtrace: {}", watcher.trouble);
    return page.take();
  };
  for (;;) {
    const nanoseconds rest = watcher.read();
    const auto next = std::chrono::steady_clock::now() + rest;
    for (auto input = Screen::Input::kRedraw; input != Screen::Input::kNone;
         input = screen.wait_until(next)) {
      if (input == Screen::Input::kQuit) return;
      screen.draw(top_frame(render, rest));
    }
  }
}

void require_one_run(const Job& job) {
  for (const auto& process : job.processes) {
    if (process->identity().run_id != job.processes.front()->identity().run_id)
      throw std::runtime_error("these traces are of different runs: give each a file of its own");
  }
}

// After trouble the file stays as it was, and its timestamp shows that.
void keep_metrics(Watcher& watcher, const std::string& path, bool once) {
  bool has_written = false;
  for (std::string told;;) {
    const nanoseconds rest = watcher.read();
    try {
      if (!watcher.report) throw std::runtime_error(watcher.trouble);
      require_one_run(watcher.report->job);
      const std::string text = render_metrics(*watcher.report, watcher.now_ns);
      OutputFile file(path, false);
      file.write(text);
      file.finish();
      has_written = true;
      told.clear();
    } catch (const std::runtime_error& error) {
      if (once || (watcher.report && !has_written)) throw;
      if (told != error.what()) print_error(told = error.what());
    }
    if (once) return;
    std::this_thread::sleep_for(rest);
  }
}

}  // namespace

int top_command(const TopOptions& options) {
  const nanoseconds interval(time_argument("--interval", options.interval));
  if (interval < kLeastInterval) {
    throw std::invalid_argument(
        fmt::format("--interval '{}': the least is 100ms", options.interval));
  }
  const LoadOptions loading{.user_code = options.user_code, .newest_only = true};
  Terminal terminal = terminal_of(STDOUT_FILENO);
  if (options.prometheus || (terminal.interactive && !options.once)) {
    // A wrong path is refused here. Metrics are started beside the job, so they wait for it.
    if (!options.prometheus) trace::list_traces(options.traces);
    Watcher watcher(options, loading, interval);
    options.prometheus ? keep_metrics(watcher, *options.prometheus, options.once)
                       : show_screen(watcher);
    return 0;
  }
  const uint64_t now_ns = unix_now_ns();
  const Job job = load_with_progress(options.traces, loading);
  terminal.rows = 0;
  print(render_top({job, find_all(job)}, terminal, now_ns));
  return 0;
}

}  // namespace vramtrace
