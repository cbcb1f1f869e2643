// The stacks of one process whose live bytes were still rising as its work ended.
#pragma once

#include <vector>

#include "analyzer/model/process.h"
#include "analyzer/model/rise.h"

namespace vramtrace {

struct Climb {
  enum class Fate {
    kHeld,            // The blocks were live at the end.
    kFreedInCleanUp,  // They went as the job ended, as when main() returns.
    kFreed,           // They went later, on purpose or with a phase: perhaps collected results.
  };

  // What the rise lasted until.
  enum class End {
    kJob,
    kLoop,         // Its own loop's end. A long phase followed.
    kPreparation,  // Likewise, but that loop may have filled memory for the phase to use.
  };

  bool may_be_meant() const { return fate == Fate::kFreed || end == End::kPreparation; }

  const ledger::Holder* holder = nullptr;
  const Blame* blame = nullptr;
  Rise rise;
  uint64_t cycles = 0;  // Turns of the loop in which it rose.
  Fate fate = Fate::kHeld;
  End end = End::kJob;
};

// Tensor, direct and pinned memory, largest first. Loading a model, a single pass through one, and
// blocks that only follow the size of the input are left out.
std::vector<Climb> climbs_of(const Process& process);

}  // namespace vramtrace
