// The options with which report and check decide what counts as a finding.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace vramtrace {

struct Job;
struct Report;

struct JudgingOptions {
  std::optional<std::string> expect_gpus;
  std::vector<std::string> suppress;  // Files.
};

// Finds, and hides what is suppressed. A rule that hid nothing, and an expected GPU that
// the job never saw, are named on standard error.
Report judge_job(const Job& job, const JudgingOptions& options);

}  // namespace vramtrace
