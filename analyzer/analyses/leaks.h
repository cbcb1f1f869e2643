// Memory that a process keeps by mistake, one entry for each cause.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analyzer/analyses/trends.h"
#include "analyzer/model/keeper.h"

namespace vramtrace {

struct Rate {
  enum class Unit {
    kStep,
    kCall,  // Of the blamed line, in a loop with no steps.
    kTime,  // Each time that the line kept something: its calls cannot be counted.
  };

  Unit unit = Unit::kStep;
  double bytes = 0;
  uint64_t count = 0;   // Of those units, over the whole leak.
  uint64_t period = 1;  // It keeps something in one unit of this many.
};

struct Leak {
  enum class Kind {
    kSteady,      // Something from each of many turns.
    kGraphs,      // Likewise, with the graph that made it.
    kRebuilt,     // One tensor that gets larger.
    kKeyValues,   // A generating model's cache, which matters only if the GPU ran out.
    kWorkspaces,  // cuBLAS's, for each new stream or thread.
    kCopies,      // A few large generations, each of which outlived its work.
  };

  const Trend& lead() const { return trends.front(); }
  uint16_t device() const { return lead().totals->device; }

  const Process* process = nullptr;
  std::vector<Trend> trends;  // The first is the one to blame.
  Kind kind = Kind::kSteady;
  Trend::Ending ending = Trend::Ending::kHeld;
  uint64_t bytes = 0;
  uint64_t stale_bytes = 0;  // Without the newest generation.
  uint64_t times = 0;        // The number of generations.
  Rate rate;
  std::optional<Keeper> keeper;
  bool is_certain = false;  // Large and regular enough for a warning.
};

// Largest first.
std::vector<Leak> leaks_of(const Process& process, Code& code, std::span<const Oom> ooms);

}  // namespace vramtrace
