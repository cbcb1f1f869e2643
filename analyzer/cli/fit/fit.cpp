#include "analyzer/cli/fit/fit.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/fit/process_tree.h"
#include "analyzer/cli/fit/search.h"
#include "analyzer/cli/fit/trial_runner.h"
#include "analyzer/cli/output.h"
#include "analyzer/findings/grouping.h"
#include "analyzer/reports/fit.h"

namespace vramtrace {

namespace {

constexpr std::string_view kPlaceholder = "{}";
constexpr uint32_t kDefaultSteps = 10;
// Passes are cheap, and a diffusion model decodes its images only after up to a thousand.
constexpr uint32_t kDefaultPasses = 2000;
constexpr uint64_t kUnlimitedBytes = uint64_t{4} << 40;

// docs/fit.md has the evidence for both.
constexpr double kMarginShare = 0.03;
constexpr uint64_t kMarginForNccl = uint64_t{1} << 30;

FitReport describe_machine(const FitOptions& options) {
  const std::vector<uint64_t> memory = memory_of(options.machine);
  if (std::ranges::min(memory) != std::ranges::max(memory))
    throw std::invalid_argument("--memory: fit needs GPUs of one size");
  const uint64_t capacity = memory.front();
  const GpuType& type = options.machine.gpus.type;
  FitReport report = {.capacity_bytes = capacity};
  report.gpus = memory.size() == 1 ? fmt::format("one {}", type.name)
                                   : fmt::format("{} x {}", memory.size(), type.name);
  if (type.key.empty() || options.machine.memory) report.gpus += " of " + format_size(capacity);
  report.margin_bytes = options.margin
                            ? size_argument("--margin", *options.margin)
                            : scaled(capacity, kMarginShare) +
                                  (memory.size() > 1 ? std::min(kMarginForNccl, capacity / 10) : 0);
  if (report.margin_bytes >= capacity) {
    throw std::invalid_argument(fmt::format("--margin '{}' leaves nothing of the GPU's {}",
                                            options.margin.value_or(""), format_size(capacity)));
  }
  return report;
}

Command with_value(Command command, std::optional<uint32_t> value) {
  for (std::string& word : command) {
    for (size_t at = 0; value && (at = word.find(kPlaceholder, at)) != std::string::npos;)
      word.replace(at, kPlaceholder.size(), std::to_string(*value));
  }
  return command;
}

std::string outcome_in_words(const Trial& trial) {
  if (trial.fits()) return "fits, with a peak of " + format_size(trial.peak_bytes);
  if (trial.verdict == Trial::Verdict::kRanOut) return "out of memory";
  return trial.verdict == Trial::Verdict::kNoStep ? "no step" : "failed";
}

// A line on standard error for each trial. A terminal sees it count the steps.
Trial run_and_tell(TrialRunner& runner, const std::string& label, const Command& command,
                   SimulateOptions machine, uint64_t memory) {
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return (std::chrono::steady_clock::now() - start) / std::chrono::seconds(1);
  };
  const bool is_live = isatty(STDERR_FILENO) == 1;
  const char* erase = is_live ? "\r\x1b[K" : "";
  std::string shown;
  if (!is_live) fmt::print(stderr, "{}: ", label);
  machine.gpus.count = memory_of(machine).size();
  machine.memory = std::to_string(memory);
  Trial trial = runner.run(command, machine, [&](uint32_t steps) {
    std::string line = fmt::format("{}: {} ({} s)", label,
                                   steps > 0 ? format_count(steps, "step") : "starting", seconds());
    if (is_live && line != shown) fmt::print(stderr, "{}{}", erase, shown = std::move(line));
  });
  fmt::print(stderr, "{}{}{} ({} s)\n", erase, is_live ? label + ": " : "", outcome_in_words(trial),
             seconds());
  return trial;
}

void add_doubts(FitReport& report) {
  const Trial& shown = report.shown();
  std::vector<std::string>& warnings = report.warnings;
  warnings = doubts_about(shown);
  if (report.broken() != nullptr || report.best() == nullptr) return;
  for (const Finding& finding : groups_of(find_all(*shown.job))) {
    if (finding.kind != "growth" || finding.severity == Severity::kNote) continue;
    warnings.push_back(fmt::format("a longer run may not fit. {}, at {}", finding.summary,
                                   format_place(finding.blame.site)));
  }
  if (shown.value && report.next() == nullptr) {
    warnings.emplace_back(
        "no value ran out of memory, because the largest ones changed nothing on the GPU. Check "
        "that the job uses the number, and that its data set has that many samples");
  }
}

int search(const FitOptions& options, const Command& command) {
  FitReport report = describe_machine(options);
  const std::optional<uint32_t> steps = count_argument("--steps", options.steps, "steps");
  require_program(command);
  unsetenv("CUDA_VISIBLE_DEVICES");  // It speaks of this machine's GPUs.
  const Interruptible interruptible;
  TrialRunner runner(steps.value_or(kDefaultSteps), steps.value_or(kDefaultPasses),
                     options.allowed_folders);
  const uint64_t usable = report.capacity_bytes - report.margin_bytes;
  const auto attempt = [&](std::optional<uint32_t> value, uint64_t memory) {
    std::string label = fmt::format("Trial {}", report.trials.size() + 1);
    if (value) label += fmt::format(" at {}", *value);
    if (memory != usable) label += ", with unlimited memory";
    Trial trial = run_and_tell(runner, label, with_value(command, value), options.machine, memory);
    trial.value = value;
    return trial;
  };

  if (std::ranges::none_of(command, [](auto& word) { return contains(word, kPlaceholder); })) {
    report.trials.push_back(attempt(std::nullopt, usable));
  } else {
    while (const std::optional<uint32_t> value = next_value(report.trials, usable)) {
      Trial trial = attempt(value, usable);
      const Trial* best = report.best();
      if (trial.fits() && best != nullptr && trial.least_bytes < best->least_bytes / 4 * 3)
        trial.verdict = Trial::Verdict::kShrank;
      report.trials.push_back(std::move(trial));
      if (report.broken() != nullptr) break;
    }
  }
  const Trial* broken = report.broken();
  if (broken == nullptr && report.best() == nullptr) {
    Trial unlimited = attempt(report.next()->value, kUnlimitedBytes);
    if (unlimited.fits()) report.unlimited = std::move(unlimited);
  }
  add_doubts(report);

  if (broken != nullptr && !broken->output.empty())
    fmt::print(stderr, "\nThe job's output ends:\n{}\n", join(broken->output, "\n"));
  if (!options.json) fmt::print(stderr, "\n");
  if (options.json && broken != nullptr) print_error("no answer: " + describe_broken(*broken));
  print(options.json ? render_fit_json(report)
                     : render_fit_text(report, terminal_of(STDOUT_FILENO)));
  return broken != nullptr ? 2 : report.best() != nullptr ? 0 : 1;
}

}  // namespace

int fit_command(const FitOptions& options, const Command& command) {
  try {
    return search(options, command);
  } catch (const LaunchError& error) {
    throw std::runtime_error(error.what());  // Its status is not passed on.
  } catch (const Interruption& interruption) {
    std::fputs("\n", stderr);
    return end_like({128 + interruption.signal, interruption.signal});
  }
}

}  // namespace vramtrace
