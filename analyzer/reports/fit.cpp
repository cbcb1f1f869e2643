#include "analyzer/reports/fit.h"

#include <fmt/core.h>

#include "analyzer/findings/grouping.h"

namespace vramtrace {

const Trial* FitReport::best() const {
  const Trial* found = nullptr;
  for (const Trial& trial : trials) {
    if (trial.fits() && (found == nullptr || trial.value > found->value)) found = &trial;
  }
  return found;
}

const Trial* FitReport::next() const {
  const Trial* found = nullptr;
  for (const Trial& trial : trials) {
    if (trial.verdict != Trial::Verdict::kRanOut) continue;
    if (found == nullptr || trial.value < found->value) found = &trial;
  }
  return found;
}

const Trial* FitReport::broken() const {
  return trials.back().verdict >= Trial::Verdict::kFailed ? &trials.back() : nullptr;
}

const Trial& FitReport::shown() const {
  if (const Trial* trial = broken() != nullptr ? broken() : best()) return *trial;
  return unlimited ? *unlimited : *next();
}

bool FitReport::is_cache_unbounded() const {
  return unlimited && unlimited->peak_bytes > unlimited->least_bytes / 4 * 5;
}

uint64_t FitReport::peak_bytes() const {
  return is_cache_unbounded() ? std::max(unlimited->least_bytes, next()->peak_bytes)
                              : shown().peak_bytes;
}

std::string describe_broken(const Trial& trial) {
  const std::string job = trial.value ? fmt::format("at {}, the job", *trial.value) : "the job";
  const int status = trial.status.value_or(0);
  if (trial.verdict == Trial::Verdict::kNoStep) {
    return job + (trial.job->used_a_gpu()
                      ? " made no step: it called no model, no backward() and no loop on a GPU"
                      : " made no step: it never used a GPU");
  }
  if (trial.verdict == Trial::Verdict::kShrank)
    return job + " used far less memory than at a smaller value, so no search can be trusted";
  if (status == 0) return job + " could not be recorded to its end";
  return fmt::format("{} failed with status {}, and not for lack of GPU memory{}", job, status,
                     status == 128 + 9 ? ". It was killed, as when the host runs out of RAM" : "");
}

Findings failures_in(const Trial& trial) {
  Findings findings = find_all(*trial.job);
  std::erase_if(findings, [](const Finding& finding) { return finding.kind != "oom"; });
  return groups_of(findings);
}

}  // namespace vramtrace
