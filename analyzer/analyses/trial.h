// What one trial of `vramtrace fit` has shown.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "analyzer/model/job.h"
#include "proto/trial.h"

namespace vramtrace {

struct Trial {
  enum class Verdict { kFits, kRanOut, kFailed, kNoStep, kShrank };

  bool fits() const { return verdict == Verdict::kFits; }

  std::optional<uint32_t> value;
  Verdict verdict = Verdict::kFailed;
  std::shared_ptr<const Job> job;
  trial::Progress progress;         // Of the process that made the most steps.
  std::optional<int> status;        // Nothing when the trial was stopped.
  std::vector<std::string> output;  // Its last lines.

  // On the fullest GPU. For a trial that ran out, the peak includes the request that was refused.
  uint64_t peak_bytes = 0;
  uint64_t least_bytes = 0;        // The peak, had the cache wasted nothing.
  uint64_t wasted_bytes = 0;       // What the cache could not give back when it ran out.
  uint64_t allocated_bytes = 0;    // In all, on every GPU.
  bool has_emptied_cache = false;  // A request failed, and then fitted.
  // Of a trial that fits, for each line that allocates: the most that its GPU then had in use.
  std::map<std::string, uint64_t> levels;
};

// Fills the verdict and the sizes from the job, the progress and the status.
void judge_trial(Trial& trial);

// Why the same job may need more on a GPU, or later.
std::vector<std::string> doubts_about(const Trial& trial);
bool is_convolutional_inference(const Trial& trial);

}  // namespace vramtrace
