// vramtrace report
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/cli/judging.h"

namespace vramtrace {

struct ReportOptions {
  std::vector<std::string> traces;
  bool json = false;
  std::optional<std::string> html;
  std::string at = "peak";
  std::string by = "line";
  std::optional<std::string> top;
  JudgingOptions judging;
  std::vector<std::string> user_code;
  bool redact = false;
};

int report_command(const ReportOptions& options);

}  // namespace vramtrace
