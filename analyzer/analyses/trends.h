// The places in a job whose memory piles up, each taken by itself.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analyzer/analyses/lifetimes.h"
#include "analyzer/analyses/steps.h"

namespace vramtrace {

// What one turn of a loop left behind at one place: a step's outputs, or a fold's weights.
struct Generation {
  ledger::Moment birth;
  uint32_t totals = 0;  // Of its first block, as are the birth and the number.
  uint32_t number = 0;
  uint64_t bytes = 0;
  uint64_t blocks = 0;
};

struct Trend {
  enum class Ending {
    kRanOut,
    kHeld,         // It was still growing when the job ended,
    kCleanedUp,    // or began to clean up,
    kLoopEnded,    // or its loop ended. A long phase followed.
    kPreparation,  // Likewise, but the loop may have filled memory for that phase to use.
    kFreed,        // On purpose, perhaps as collected results.
  };

  bool may_be_meant() const { return ending >= Ending::kPreparation; }
  Phase phase() const { return blame->purpose.phase; }
  bool is_weights() const { return blame->purpose.is_weights(); }
  Window window() const { return {generations.front().birth, generations.back().birth}; }

  const ledger::StackTotals* totals = nullptr;
  const Blame* blame = nullptr;
  std::vector<Generation> generations;  // Oldest first. One that failed to begin has no blocks.
  uint64_t bytes = 0;
  uint64_t blocks = 0;
  bool has_marks = true;    // Without them, each call of the line is a generation.
  bool is_rebuilt = false;  // Its blocks are replaced by ever larger ones.
  bool has_freed_others = false;
  bool was_dropped = false;      // Made with gradients on, and freed with no backward() of its own.
  bool is_routine = false;       // It comes and goes, which is a fault only in a dropped graph.
  bool follows_failure = false;  // The generation before the last ran out of memory.
  Ending ending = Ending::kHeld;
};

// Those of two generations or more, largest first.
std::vector<Trend> trends_of(const Process& process, std::span<const Oom> ooms);

// `newest` has the stack's last blocks, or is null when they are long gone.
std::optional<Trend> rebuilt_trend(const Process& process, const ledger::StackTotals& totals,
                                   const Survivors* newest);

// Whether another line ran again and again in the window, which makes it a loop and not the filling
// of a list. With `frees`, that line must have made temporaries.
bool has_company(const Process& process, const Blame& blame, const Window& window,
                 bool frees = false);

}  // namespace vramtrace
