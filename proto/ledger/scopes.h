// The scopes that the job has open, and how far its live bytes have risen in each.
#pragma once

#include "proto/ledger/state.h"

namespace vramtrace::ledger {

// Takes a kScope or a kScopeEnd.
void add_scope_mark(State& state, const Event& mark);

// Live bytes above the level at the scope's start, each on the GPU where they are most.
struct Rise {
  uint64_t highest = 0;
  uint64_t now = 0;
};

Rise rise_in(const State& state, const OpenScope& scope);

}  // namespace vramtrace::ledger
