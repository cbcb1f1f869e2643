// The two bounded series of the ledger: a stack's spans and a device's timeline.
#pragma once

#include "proto/ledger/state.h"

namespace vramtrace::ledger {

// Enters the allocation that just raised its live bytes from `before`. In a crowded ledger, a
// history that stays level keeps fewer spans: they would differ only in their times.
void add_to_history(StackTotals& totals, uint64_t before, const Moment& now, bool is_crowded);

// Enters the balance, and returns the point that covers `now`.
Point& add_to_timeline(Timeline& timeline, const Balance& balance, const Moment& now);

}  // namespace vramtrace::ledger
