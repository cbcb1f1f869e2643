#include "analyzer/model/activity.h"

#include <algorithm>

namespace vramtrace {

std::vector<Activity> activities_of(const ledger::State& state) {
  std::vector<Activity> activities;
  for (const ledger::StackTotals& totals : state.stacks) {
    if (totals.memory == Memory::kCache || totals.history.empty()) continue;
    activities.push_back({.stack = totals.stack,
                          .device = totals.device,
                          .totals = &totals,
                          .count = totals.allocated.blocks,
                          .first = totals.first,
                          .last = totals.history.back().last});
  }
  for (const ledger::Calls& calls : state.calls) {
    if (calls.op == Op::kFree || calls.op >= Op::kMark) continue;
    activities.push_back({.stack = calls.stack,
                          .device = calls.device,
                          .op = calls.op,
                          .work = static_cast<Work>(calls.detail),
                          .count = calls.count,
                          .first = calls.first,
                          .last = calls.last});
  }
  std::ranges::stable_sort(activities, {}, [](const Activity& activity) {
    return std::pair(activity.first.call_count, activity.first.time_ns);
  });
  return activities;
}

uint64_t work_calls_of(const ledger::Device& device) {
  return device.calls_of(Work::kKernel) + device.calls_of(Work::kGraph) +
         device.calls_of(Work::kCopy) + device.calls_of(Work::kMemset);
}

Workload workload_of(const ledger::State& state, uint16_t ordinal) {
  const ledger::Device& device = state.devices[ordinal];
  Workload load{.kernels = device.calls_of(Work::kKernel) + device.calls_of(Work::kGraph),
                .copies = device.calls_of(Work::kCopy),
                .memsets = device.calls_of(Work::kMemset)};
  load.total = work_calls_of(device);
  for (const ledger::StackTotals& totals : state.stacks) {
    if (totals.device == ordinal && totals.memory != Memory::kCache) {
      load.allocations += totals.allocated.blocks;
    }
  }
  for (const ledger::Calls& calls : state.calls) {
    if (calls.device != ordinal || calls.op != Op::kUse || calls.detail > detail_of(Work::kMemset))
      continue;
    if (load.with_stack == 0) load.first = calls.first;
    if (calls.last.call_count >= load.last.call_count) load.last = calls.last;
    load.with_stack += calls.count;
  }
  return load;
}

}  // namespace vramtrace
