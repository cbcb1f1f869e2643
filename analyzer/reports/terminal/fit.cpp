#include "analyzer/reports/fit.h"

#include "analyzer/base/words.h"
#include "analyzer/reports/terminal/sections.h"

namespace vramtrace {

namespace {

std::string fit_headline(const FitReport& report) {
  const Trial* best = report.best();
  const Trial& shown = report.shown();
  if (best == nullptr) {
    const char* subject = shown.value ? "not even 1 fits" : "the job does not fit";
    return fmt::format("{} {}: it needs {} {}", paint(Style::kError, subject), report.gpus,
                       report.unlimited && !report.is_cache_unbounded() ? "about" : "at least",
                       format_size(report.peak_bytes()));
  }
  const char* fits = is_convolutional_inference(*best) ? "may fit" : "fits";
  if (!best->value) {
    return fmt::format("the job {} {}, with a peak of {}", paint(Style::kGood, fits), report.gpus,
                       format_size(best->peak_bytes));
  }
  const std::string value = paint(Style::kGood, std::to_string(*best->value));
  return report.next() == nullptr
             ? fmt::format("every value that was tried {} {}, up to {}", fits, report.gpus, value)
             : fmt::format("{} is the largest value that {} {}", value, fits, report.gpus);
}

std::string describe_steps(const Trial& trial) {
  const trial::Progress& progress = trial.progress;
  std::string steps = format_count(progress.steps, "step");
  if (progress.backward_passes > progress.steps)
    steps += fmt::format(
        " ({})", format_count(progress.backward_passes, "backward pass", "backward passes"));
  if (trial.status)
    return progress.steps > 0 ? steps + ", and the job's end" : "the whole job, to its end";
  return (progress.steps > 0 ? steps : "the beginning of the job's loop") +
         ". Later steps and phases, such as evaluation and checkpoints, were not seen";
}

void write_figures(Page& page, const FitReport& report) {
  const Trial& shown = report.shown();
  const uint64_t usable = report.capacity_bytes - report.margin_bytes;
  const auto row = [&](const char* label, const std::string& text) {
    page.paragraph(text, fmt::format("  {:<10}", label), std::string(12, ' '));
  };
  row("Peak", fmt::format("{} of {}, of which {} is in use and the rest is cache",
                          format_size(report.peak_bytes()), format_size(report.capacity_bytes),
                          format_size(shown.least_bytes)));
  row("Margin", format_size(report.margin_bytes) +
                    " was kept from the job, for workspaces and overheads that the simulator "
                    "cannot know");
  if (report.best() != nullptr) {
    row("Headroom", format_size(less_or_zero(usable, report.peak_bytes())) + " beyond the margin");
  } else {
    row("Short by", format_size(less_or_zero(report.peak_bytes(), usable)) + ", with the margin");
  }
  if (shown.fits()) row("Seen", describe_steps(shown));
}

}  // namespace

std::string render_fit_text(const FitReport& report, const Terminal& terminal) {
  Page page(terminal);
  if (const Trial* broken = report.broken()) {
    page.paragraph("no answer: " + describe_broken(*broken), "vramtrace: ", "  ");
    if (const Trial* best = report.best())
      page.line("  The largest value that was seen to fit is {}.", best->value.value_or(0));
  } else {
    page.line("vramtrace: {} (simulated)", fit_headline(report));
    write_figures(page, report);
    if (report.best() != nullptr) write_accounts(page, {*report.shown().job});
    if (const Trial* next = report.next()) {
      if (next->value) page.line("\n{}", paint(Style::kBold, fmt::format("At {}:", *next->value)));
      const Findings failures = failures_in(*next);
      if (!failures.empty()) write_finding(page, failures.front());
    }
  }
  if (!report.warnings.empty()) page.line("");
  for (const std::string& warning : report.warnings) page.paragraph(warning, "vramtrace: ", "  ");
  return page.take();
}

}  // namespace vramtrace
