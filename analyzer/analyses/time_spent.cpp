#include "analyzer/analyses/time_spent.h"

#include <algorithm>

#include <cmath>
#include "analyzer/analyses/tuning.h"

#include "analyzer/base/numbers.h"

namespace vramtrace {

namespace {

// Of calls that are evenly spread from one call count to another.
double share_between(uint64_t from, uint64_t to, const Window& window) {
  if (to <= from) return window.first.call_count <= to && to <= window.last.call_count ? 1 : 0;
  return ratio(
      less_or_zero(std::min(to, window.last.call_count), std::max(from, window.first.call_count)),
      to - from);
}

uint64_t part(double share, uint64_t whole) {
  return to_count(std::round(share * static_cast<double>(whole)));
}

}  // namespace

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
  double share = 0;
  uint64_t from = totals.first.call_count;
  for (const ledger::Span& span : totals.history) {
    const uint64_t count =
        &span == &totals.history.back() ? totals.last_span_allocations : totals.span_allocations;
    const uint64_t to = span.last.call_count;
    share +=
        ratio(count, totals.allocated.blocks) * share_between(count == 1 ? to : from, to, window);
    from = to;
  }
  return part(share, sum);
}

TimeSpent memory_time_within(const Process& process, uint16_t device, const Window& window) {
  TimeSpent time;
  for (const ledger::StackTotals& totals : process.state().stacks) {
    if (totals.device != device || totals.cuda_us == 0) continue;
    time.allocations += part_within(totals, window, totals.allocated.blocks);
    time.allocating_ns += part_within(totals, window, totals.cuda_us * 1000);
  }
  for (const ledger::Calls& calls : process.state().calls) {
    if (calls.op != Op::kFree || calls.device != device) continue;
    time.freeing_ns += part(share_between(calls.first.call_count, calls.last.call_count, window),
                            calls.duration_us * 1000);
  }
  return time;
}

}  // namespace vramtrace
