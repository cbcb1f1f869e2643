// A quantity that builds up over a process's calls, such as the bytes allocated.
#pragma once

#include <cstdint>
#include <vector>

#include "analyzer/analyses/steps.h"

namespace vramtrace {

// Thousands of stacks may each ask about their own window, so an answer takes two binary searches.
class Accrual {
 public:
  // Evenly from one call count to another, or all at `to` when that is no later.
  void add(uint64_t from, uint64_t to, double amount);
  // Over the stack's allocations. Those of one span of its history are taken to be evenly spread.
  void add(const ledger::StackTotals& totals, uint64_t amount);

  // Nothing may be added after the first call.
  uint64_t within(const Window& window);

 private:
  // Until they are summed, each has only its own change of the two.
  struct Step {
    uint64_t call = 0;
    double level = 0;
    double slope = 0;
  };

  void sum_steps();

  std::vector<Step> steps_;
  bool is_summed_ = false;
};

}  // namespace vramtrace
