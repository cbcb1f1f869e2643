// How much of the job its trace shows. No report says that all is well of the rest.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace vramtrace {

struct Coverage {
  bool is_whole() const { return gaps.empty() && lost_lines.empty(); }

  // Why any problem may be out of sight, each as a clause.
  std::vector<std::string> gaps;
  // Why a finding may be, although the totals are right.
  std::vector<std::string> lost_lines;
  // What a good result is limited to when nothing went wrong, as in "outside JAX's pool".
  std::string limit;
};

Coverage coverage_of(const Job& job);

}  // namespace vramtrace
