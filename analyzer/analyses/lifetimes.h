// The blocks that lasted: each with its birth, and its death and freeing stack if it has had one.
// They come from the ledger alone, so the size cap does not change them.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "analyzer/analyses/oom.h"
#include "analyzer/model/process.h"

namespace vramtrace {

enum class Fate {
  kHeld,        // To the end, or to the failure that ended the work.
  kFreedAtEnd,  // After the last allocation.
  kFreedEarlier,
};

// Blocks from one place in the job that went together, or stayed together. A place is a stack; for
// weights, a notebook's cells and attempts that ran out of memory, it is a line.
struct Survivors {
  const ledger::StackTotals* totals = nullptr;  // Of the newest.
  const Blame* blame = nullptr;
  Fate fate = Fate::kHeld;
  ledger::FreedBlock death;                  // Of one of them, unless they are held.
  std::map<uint32_t, uint32_t> usual_lives;  // Of each stack's other blocks. See ledger::Lives.
  bool has_freed_others = false;
  std::vector<ledger::Block> blocks;  // Oldest first.
};

// The failure with which the work on a device ended, or null.
const ledger::Failures* last_failure_on(std::span<const Oom> ooms, uint16_t device);

std::vector<Survivors> survivors_of(const Process& process, std::span<const Oom> ooms);

// Whether they went only because the function that made them returned, or the job cleaned up.
bool went_by_themselves(const Process& process, const Survivors& survivors);

}  // namespace vramtrace
