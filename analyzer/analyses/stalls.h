// Where a process leaves its GPU without work: in gaps between its launches, or by waiting for it.
#pragma once

#include <vector>

#include "analyzer/analyses/steps.h"

namespace vramtrace {

// The long gaps that one stack ended on the busiest GPU. One that never recurs, as after start-up,
// is left out.
struct Gaps {
  const ledger::Calls* heaviest = nullptr;  // They differ in the stack before the gap.
  Window window;
  uint64_t count = 0;
  uint64_t nanoseconds = 0;  // Less what the thread spent waiting for a processor.
  uint64_t steps = 0;        // 0 without marks.
  double idle_share = 0;
  bool is_in_every_step = false;
  bool is_certain = false;
};

std::vector<Gaps> gaps_of(const Process& process);

// One stack's waits, which are many in each step, could be avoided, and cost time.
struct Waits {
  const ledger::Calls* calls = nullptr;
  uint64_t steps = 0;
  const ledger::StackTotals* list = nullptr;  // Without marks: `steps` counts passes through it.
};

std::vector<Waits> waits_of(const Process& process);

}  // namespace vramtrace
