// What a process did on its GPUs, and from where.
#pragma once

#include <vector>

#include "proto/ledger/state.h"

namespace vramtrace {

// One stack's allocations, or its calls of one kind, on one device.
struct Activity {
  uint32_t stack = 0;
  uint16_t device = 0;
  Op op = Op::kAlloc;
  Work work = Work::kKernel;                    // For kUse, kWait and kGap.
  const ledger::StackTotals* totals = nullptr;  // For kAlloc.
  uint64_t count = 0;
  ledger::Moment first;
  ledger::Moment last;

  bool is_kernel() const { return op == Op::kUse && work <= Work::kGraph; }
  bool is_work() const { return op == Op::kUse && work <= Work::kMemset; }
  // Unlike a copy or a wait, which a loader or a logger makes too.
  bool computes() const { return totals != nullptr || is_kernel(); }
  bool makes_temporaries() const { return totals != nullptr && totals->lives.freed > 1; }
  bool spans(uint64_t call) const { return first.call_count <= call && call <= last.call_count; }
  uint64_t length() const { return less_or_zero(last.call_count, first.call_count); }
};

// In order of first appearance. Frees, marks and the cache's own allocations are left out.
std::vector<Activity> activities_of(const ledger::State& state);

struct Workload {
  uint64_t kernels = 0;  // And graphs.
  uint64_t copies = 0;
  uint64_t memsets = 0;
  uint64_t total = 0;  // Of those. A sync is no work.
  uint64_t allocations = 0;
  // On a busy GPU only the first thousand calls have a stack. These are of the calls that do.
  uint64_t with_stack = 0;
  ledger::Moment first;
  ledger::Moment last;
};

Workload workload_of(const ledger::State& state, uint16_t ordinal);
// Its `total` alone, with no pass over the stacks.
uint64_t work_calls_of(const ledger::Device& device);

}  // namespace vramtrace
