// How the work that failed compares with what the job had done before.
#pragma once

#include <vector>

#include "analyzer/analyses/fitting/held.h"

namespace vramtrace {

struct Habits {
  bool trains() const { return has_graph && !has_no_backward; }

  bool has_graph = false;                 // The step was saving tensors for a backward().
  bool has_no_backward = false;           // And all that is known says that none would have come.
  bool others_have_no_gradients = false;  // It ran on a thread of its own, beside one without them.
  bool has_fitted = false;                // Earlier steps got through the same lines.
  // This step's activations against the usual and the largest of theirs. 0 without enough steps.
  double times_usual = 0;
  double times_largest = 0;
  std::vector<Census::Optimizer> optimizers;  // That the census came across, or else that failed.
};

Habits habits_at(const Oom& oom, const Holdings& holdings, Code& code);

}  // namespace vramtrace
