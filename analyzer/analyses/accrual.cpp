#include "analyzer/analyses/accrual.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "analyzer/base/numbers.h"

namespace vramtrace {

void Accrual::add(uint64_t from, uint64_t to, double amount) {
  if (amount == 0) return;
  if (to <= from) return steps_.push_back({to, amount, 0});
  const double slope = amount / static_cast<double>(to - from);
  steps_.push_back({from, 0, slope});
  steps_.push_back({to, 0, -slope});
}

void Accrual::add(const ledger::StackTotals& totals, uint64_t amount) {
  uint64_t from = totals.first.call_count;
  for (const ledger::Span& span : totals.history) {
    const uint64_t count =
        &span == &totals.history.back() ? totals.last_span_allocations : totals.span_allocations;
    const uint64_t to = span.last.call_count;
    add(count == 1 ? to : from, to,
        ratio(count, totals.allocated.blocks) * static_cast<double>(amount));
    from = to;
  }
}

void Accrual::sum_steps() {
  std::ranges::sort(steps_, {}, &Step::call);
  long double level = 0;
  long double slope = 0;
  uint64_t call = 0;
  for (Step& step : steps_) {
    level += slope * static_cast<long double>(step.call - call) + step.level;
    slope += step.slope;
    call = step.call;
    step = {call, static_cast<double>(level), static_cast<double>(slope)};
  }
}

uint64_t Accrual::within(const Window& window) {
  if (!std::exchange(is_summed_, true)) sum_steps();
  const auto level_at = [&](uint64_t call, auto next) {
    if (next == steps_.begin()) return 0.0;
    const double slope = next != steps_.end() ? next[-1].slope : 0;
    return next[-1].level + slope * static_cast<double>(call - next[-1].call);
  };
  const uint64_t first = window.first.call_count;
  const uint64_t last = window.last.call_count;
  return to_count(
      std::round(level_at(last, std::ranges::upper_bound(steps_, last, {}, &Step::call)) -
                 level_at(first, std::ranges::lower_bound(steps_, first, {}, &Step::call))));
}

}  // namespace vramtrace
