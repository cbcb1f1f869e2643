#include "analyzer/model/account.h"

#include <algorithm>
#include <map>

namespace vramtrace {

std::vector<AccountLine> group_by_line(std::span<const ledger::Holding> holdings,
                                       const ledger::State& state, const Stacks& stacks) {
  std::vector<ledger::Holding> sorted(holdings.begin(), holdings.end());
  std::ranges::stable_sort(sorted, std::greater(), [](auto& held) { return held.amount.bytes; });
  std::vector<AccountLine> lines;
  std::map<std::pair<const Site*, const Site*>, size_t> places;
  for (const ledger::Holding& holding : sorted) {
    const Blame& blame = stacks.blame(state.stacks[holding.totals].stack);
    const auto [place, is_new] =
        places.try_emplace({blame.site, blame.package_via()}, lines.size());
    if (is_new) lines.push_back({&blame});
    AccountLine& line = lines[place->second];
    line.bytes += holding.amount.bytes;
    line.count += holding.amount.blocks;
    line.holdings.push_back(holding);
    if (!blame.library.empty() && state.stacks[holding.totals].memory != Memory::kTensor) {
      line.bytes_by_library[blame.library] += holding.amount.bytes;
    }
  }
  std::ranges::stable_sort(lines, std::greater(), &AccountLine::bytes);
  return lines;
}

HighestTotal highest_total(const Ledger& ledger, uint16_t device) {
  const ledger::State& state = ledger.state();
  const ledger::Device& seen = state.devices[device];
  HighestTotal highest{seen.peak.total(), seen.peak_moment.time_ns};
  const auto consider = [&](uint64_t bytes, uint64_t time_ns) {
    if (bytes > highest.bytes) highest = {bytes, time_ns};
  };
  // Expandable segments fill the GPU for a request that cannot fit, and then roll back.
  const bool rolled_back = std::ranges::any_of(state.failures, [&](auto& failures) {
    return failures.device == device && failures.memory == Memory::kCache &&
           !failures.snapshot.largest_free_block;
  });
  if (!rolled_back) {
    for (const ledger::Point& point : seen.timeline.points)
      consider(point.max_total, point.time_ns);
  }
  consider(ledger.end_balance(device).total(), state.shutdown_ns.value_or(state.now.time_ns));
  return highest;
}

Account make_account(const Ledger& ledger, uint16_t device, When when, const Stacks& stacks) {
  const ledger::State& state = ledger.state();
  const bool at_peak = when == When::kPeak;
  const bool at_end = when == When::kEnd;
  std::vector<ledger::Holding> holdings;
  std::vector<ledger::Holding> caches;
  for (uint32_t index = 0; index < state.stacks.size(); ++index) {
    const ledger::StackTotals& totals = state.stacks[index];
    if (totals.device != device) continue;
    const ledger::Amount amount = at_peak  ? ledger.at_peak(totals)
                                  : at_end ? ledger.at_end(totals)
                                           : totals.live;
    if (amount.blocks == 0) continue;
    (totals.memory == Memory::kCache ? caches : holdings).push_back({index, amount});
  }
  const ledger::Balance& balance = at_peak  ? state.devices[device].peak
                                   : at_end ? ledger.end_balance(device)
                                            : state.devices[device].now;
  return {.when = when,
          .time_ns = at_peak ? state.devices[device].peak_moment.time_ns
                             : state.shutdown_ns.value_or(state.now.time_ns),
          .tensor_bytes = balance.tensor,
          .cached_bytes = balance.idle(),
          .direct_bytes = balance.direct + balance.pooled,
          .context_bytes = balance.context,
          .unattributed_bytes = balance.unattributed,
          .lines = group_by_line(holdings, state, stacks),
          .cache_lines = group_by_line(caches, state, stacks)};
}

}  // namespace vramtrace
