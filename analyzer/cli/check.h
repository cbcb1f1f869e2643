// vramtrace check
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/cli/judging.h"

namespace vramtrace {

struct CheckOptions {
  std::vector<std::string> traces;
  std::optional<std::string> max_peak;
  std::vector<std::string> fail_on;
  std::vector<std::string> user_code;
  bool allow_partial = false;
  JudgingOptions judging;
};

// 0 when the job passes, and 1 when it does not.
int check_command(const CheckOptions& options);

}  // namespace vramtrace
