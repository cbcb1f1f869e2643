// The keeper of a leak, from the censuses in the trace, and the line that stores into it.
#pragma once

#include <optional>
#include <set>
#include <unordered_map>

#include "analyzer/analyses/leaks.h"
#include "analyzer/model/keeper.h"

namespace vramtrace {

// The blocks to ask about.
struct Kept {
  uint16_t device = 0;
  std::set<uint32_t> old_stacks;    // All of their blocks are old.
  std::set<uint32_t> mixed_stacks;  // They also have blocks that are still in use.
  uint64_t since_ns = 0;            // Before this, nothing was kept by mistake.
  uint32_t blamed_stack = 0;
};

std::optional<Keeper> keeper_of(const Process& process, Code& code, const Kept& kept);
// Results that are collected on purpose become a certain leak if they are slices.
void add_keeper(Leak& leak, Code& code);

// Null when none was taken there.
const Census* census_at(const Process& process, const ledger::Failures& failures);

// The largest keeper when a request failed, if no running code can be using what it has.
std::optional<Keeper> idle_keeper_at(const Process& process, Code& code,
                                     const ledger::Failures& failures);
// What that keeper has, by stack.
std::unordered_map<uint32_t, uint64_t> idle_bytes_at(const Process& process,
                                                     const ledger::Failures& failures);

// Its tensors are slices of far larger ones.
bool keeps_slices(const Keeper& keeper);

// It looks like a plain buffer, which may have a limit that it has not reached.
bool may_be_buffer(const Keeper& keeper);

// By stack, where the latest census found most of its bytes in parameters, their gradients or an
// optimizer.
std::unordered_map<uint32_t, Role> roles_by_keeper(const Process& process);

// Searches the user's source. `stack` allocated what is kept; 0 stands for the keeper's own.
void add_storing_line(const Process& process, Code& code, uint32_t stack, Keeper& keeper);

}  // namespace vramtrace
