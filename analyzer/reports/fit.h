// What `vramtrace fit` prints.
#pragma once

#include <string>
#include <vector>

#include "analyzer/analyses/trial.h"
#include "analyzer/findings/finding.h"
#include "analyzer/reports/terminal/terminal.h"

namespace vramtrace {

struct FitReport {
  // Of the largest value that fits, and of the smallest that does not. Either may be null.
  const Trial* best() const;
  const Trial* next() const;
  // The last one, if it neither fitted nor ran out of memory.
  const Trial* broken() const;
  // Whose peak the answer gives: the best, or else `unlimited`, or else the next.
  const Trial& shown() const;
  // With no limit a cache may grow without end. The job needs only what it had in use then.
  bool is_cache_unbounded() const;
  uint64_t peak_bytes() const;

  std::string gpus;  // "one H100"
  uint64_t capacity_bytes = 0;
  uint64_t margin_bytes = 0;
  std::vector<Trial> trials;  // In the order in which they ran.
  // When nothing fits, the smallest job on GPUs with room for anything.
  std::optional<Trial> unlimited;
  std::vector<std::string> warnings;
};

// "the job exited with 1, and not for lack of GPU memory"
std::string describe_broken(const Trial& trial);
// The findings about running out, for a trial that did.
Findings failures_in(const Trial& trial);

std::string render_fit_text(const FitReport& report, const Terminal& terminal = {});
std::string render_fit_json(const FitReport& report);

}  // namespace vramtrace
