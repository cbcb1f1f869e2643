// Whether the job failed, and where first.
#pragma once

#include <optional>

#include "analyzer/model/job.h"

namespace vramtrace {

struct JobFailure {
  const Process* first = nullptr;  // Null when no process that used CUDA shows the failure.
  bool is_surely_first = true;     // The time of a kill is known only roughly.
  int status = 0;                  // Of that process, or else of the job's command.
  int signal = 0;                  // In place of the status.
  bool is_before_first_step = false;
};

// Nothing for a job that succeeded, or whose end is unknown.
std::optional<JobFailure> failure_of(const Job& job);

}  // namespace vramtrace
