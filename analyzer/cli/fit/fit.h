// vramtrace fit
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/cli/simulate.h"

namespace vramtrace {

struct FitOptions {
  SimulateOptions machine;
  std::optional<std::string> steps;
  std::optional<std::string> margin;
  std::vector<std::string> allowed_folders;
  bool json = false;
};

// Returns 0 if something fits, 1 if nothing does, and 2 if the job failed for another reason.
int fit_command(const FitOptions& options, const Command& command);

}  // namespace vramtrace
