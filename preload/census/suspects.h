// Whether memory has started to look like a leak or a stale copy, and which blocks. This only
// decides when to search. The analyzer judges, and uses a census only for what it has found by
// itself.
#pragma once

#include <cstdint>
#include <vector>

#include "preload/census/blocks.h"
#include "proto/ledger.h"

namespace vramtrace::preload::census {

class Suspects {
 public:
  // Call it before `look`, and not while the ledger is held.
  void learn_new_stacks();

  // Finds the old blocks, and returns whether enough of them have come since the last census. At
  // the end, a job gets less benefit of the doubt.
  bool look(const Ledger& ledger, bool is_end);
  // Of the ledger that `look` has just seen. They then count as searched for.
  Blocks take_blocks(const Ledger& ledger, bool wants_all);

 private:
  struct Pile {
    ledger::Moment newest;  // Of its kind.
    bool has_all = false;   // Every live block counts as old.
    bool is_suspect = false;
    ledger::Amount old;
    uint64_t first_turn = UINT64_MAX;  // Of the old blocks.
    uint64_t last_turn = 0;
  };

  bool is_old(const ledger::State& state, const ledger::Block& block) const;
  void start_piles(const ledger::State& state, bool is_end);

  std::vector<uint64_t> lines_;  // By stack.
  // These are by the index of a stack's totals.
  std::vector<Pile> piles_;
  std::vector<uint64_t> searched_bytes_;
};

}  // namespace vramtrace::preload::census
