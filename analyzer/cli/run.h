// vramtrace run
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/cli/gpu_types.h"
#include "analyzer/cli/launch/launch.h"

namespace vramtrace {

struct RunOptions {
  std::string output;
  bool native = false;
  bool cupti = false;
  std::optional<std::string> max_size;
  std::optional<GpuChoice> simulated_gpus;
  bool no_keepers = false;
  bool no_report = false;
  std::vector<std::string> user_code;
};

// What loads the recorder, but for the trace's directory and the run's id.
Variables recorder_variables(const RunOptions& options);

// Returns the job's status, whatever becomes of the report.
int run_command(const RunOptions& options, const Command& command);

}  // namespace vramtrace
