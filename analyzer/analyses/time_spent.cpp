#include "analyzer/analyses/time_spent.h"

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/numbers.h"

namespace vramtrace {

std::optional<double> utilisation_within(const Process& process, uint16_t ordinal,
                                         const Window& window) {
  uint64_t sum = 0;
  uint64_t samples = 0;
  for (const ledger::Point& point : process.device(ordinal).timeline.points) {
    if (point.time_ns < window.first.time_ns + tuning::kUtilisationLagNs ||
        point.time_ns > window.last.time_ns)
      continue;
    sum += point.utilisation_sum;
    samples += point.utilisation_samples;
  }
  if (samples < 2) return std::nullopt;
  return ratio(sum, samples * 100);
}

uint64_t part_within(const ledger::StackTotals& totals, const Window& window, uint64_t sum) {
  Accrual accrual;
  accrual.add(totals, sum);
  return accrual.within(window);
}

MemoryTime::MemoryTime(const Process& process, uint16_t device) {
  for (const ledger::StackTotals& totals : process.state().stacks) {
    if (totals.device != device || totals.cuda_us == 0) continue;
    allocations_.add(totals, totals.allocated.blocks);
    allocating_ns_.add(totals, totals.cuda_us * 1000);
  }
  for (const ledger::Calls& calls : process.state().calls) {
    if (calls.op != Op::kFree || calls.device != device) continue;
    freeing_ns_.add(calls.first.call_count, calls.last.call_count,
                    static_cast<double>(calls.duration_us) * 1000);
  }
}

TimeSpent MemoryTime::within(const Window& window) {
  return {allocations_.within(window), allocating_ns_.within(window), freeing_ns_.within(window)};
}

}  // namespace vramtrace
