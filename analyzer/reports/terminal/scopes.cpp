// The job's scopes in a report: a row for each, or the lines of the one that --at names.
#include <fmt/core.h>

#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/reports/terminal/sections.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxScopes = 8;

// Nothing where the job has only one.
std::string whose(const Job& job, const ScopeRow& row) {
  if (job.processes.size() == 1 && row.process->gpus.size() == 1) return {};
  return fmt::format(" (GPU {}{})", row.process->gpu(row.use->device).index,
                     job.processes.size() > 1 ? ", " + row.process->label() : "");
}

void write_scope_lines(Page& page, const Report& report, const ScopeFigure& figure) {
  for (const ScopeLine& line : figure.lines) {
    page.line("  {:>9}  {:>4} x  {}", format_size(line.bytes), line.count,
              place_and_source(line.blame->site));
    const auto keeper = report.scope_keepers.find(&line);
    if (keeper == report.scope_keepers.end()) continue;
    page.paragraph("Kept by " + name_keeper(keeper->second), std::string(21, ' '),
                   std::string(23, ' '));
  }
}

void write_chosen_scope(Page& page, const Report& report, const ScopeRow& row) {
  const ScopeUse& use = *row.use;
  page.line("\n{}{}: {} above the level at its start", paint(Style::kBold, "Taken in the scope"),
            whose(report.job, row), format_size(use.peak.bytes));
  write_scope_lines(page, report, use.peak);
  if (use.setup_bytes > 0) {
    page.line("  Not counted: {} for the handles and workspaces of libraries such as cuBLAS",
              format_size(use.setup_bytes));
  }
  page.line("\n{}: {}", paint(Style::kBold, "Left at its end"), format_size(use.left.bytes));
  write_scope_lines(page, report, use.left);
}

}  // namespace

void write_scopes(Page& page, const Report& report) {
  const std::vector<ScopeRow> scopes = largest_scopes(report.job);
  if (scopes.empty()) return;
  if (report.moment == Report::Moment::kScope) {
    for (const ScopeRow& row : scopes) write_chosen_scope(page, report, row);
    return;
  }
  page.line("\n{}, and the most that each took and left (--at NAME has the lines)",
            paint(Style::kBold, "Scopes"));
  std::vector<Row> rows;
  for (const ScopeRow& row : scopes) {
    const std::vector<ScopeLine>& lines = row.use->peak.lines;
    rows.push_back({fmt::format("{:>9}", format_size(row.use->peak.bytes)),
                    "left " + format_size(row.use->left.bytes),
                    fmt::format("{} x", row.scope->entries),
                    row.scope->name + whose(report.job, row),
                    lines.empty() ? "" : "most at " + painted_place(lines[0].blame->site)});
  }
  page.table(rows, "><><<", report.rows.value_or(kMaxScopes));
}

}  // namespace vramtrace
