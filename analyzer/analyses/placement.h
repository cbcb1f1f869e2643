// Whether a process meant to use each GPU on which it has a context. "It is GPU 0", "it holds no
// memory" and "there are two" are all wrong rules: only the work over the whole run tells.
#pragma once

#include <vector>

#include "analyzer/model/activity.h"
#include "analyzer/model/job.h"

namespace vramtrace {

struct Placement {
  enum class Verdict {
    kHome,       // Most of the process's work is here.
    kIntended,   // Sustained work, or memory that is shared or read again and again.
    kIdle,       // The process does nothing on any GPU.
    kUnused,     // No work here, and work at home.
    kBrief,      // A burst of copies or a trivial kernel, with the main work at home.
    kTrickle,    // A little work, all through the run, on another rank's GPU.
    kMinor,      // Real work, but little: a late evaluation, say.
    kStorage,    // Memory that the process placed here on purpose, and may read from home.
    kTransient,  // Closed again early on.
    kTooEarly,   // The run ended, or has got, no further than its start.
  };

  bool is_meant() const { return verdict <= Verdict::kIntended; }
  uint16_t ordinal() const { return use->gpu.ordinal; }
  trace::Context context() const { return context_of(*use); }

  const Process* process = nullptr;
  const GpuUse* use = nullptr;
  const GpuUse* home = nullptr;  // Null for kIdle.
  Workload workload;
  Verdict verdict = Verdict::kHome;
};

// One for each GpuUse, in the job's order.
std::vector<Placement> judge_placements(const Job& job);

}  // namespace vramtrace
