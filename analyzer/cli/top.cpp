#include "analyzer/cli/top.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <stdexcept>

#include "analyzer/base/host.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/cli/screen.h"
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

void watch(const TopOptions& options, const LoadOptions& loading, nanoseconds interval) {
  // A wrong path is refused here. Later trouble may pass, as when a process is just starting.
  trace::list_traces(options.traces);
  Screen screen;
  screen.draw("vramtrace: reading the trace");
  for (Job job;;) {
    const nanoseconds time_before = processor_time();
    const uint64_t now_ns = unix_now_ns();
    std::optional<Report> report;
    std::string trouble;
    try {
      job.processes.clear();
      job = load_job(options.traces, loading, std::move(job.code));
      report.emplace(Report{job, find_all(job)});
    } catch (const std::runtime_error& error) {
      trouble = printable(error.what());
    }
    const auto render = [&](const Terminal& terminal) {
      if (report) return render_top(*report, terminal, now_ns);
      Page page(terminal);
      page.line("vramtrace: {}", trouble);
      return page.take();
    };
    const nanoseconds rest = std::max(interval, kRestFactor * (processor_time() - time_before));
    const auto next = std::chrono::steady_clock::now() + rest;
    for (auto input = Screen::Input::kRedraw; input != Screen::Input::kNone;
         input = screen.wait_until(next)) {
      if (input == Screen::Input::kQuit) return;
      screen.draw(top_frame(render, rest));
    }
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
  if (terminal.interactive && !options.once) {
    watch(options, loading, interval);
    return 0;
  }
  const uint64_t now_ns = unix_now_ns();
  const Job job = load_with_progress(options.traces, loading);
  terminal.rows = 0;
  print(render_top({job, find_all(job)}, terminal, now_ns));
  return 0;
}

}  // namespace vramtrace
