#include "analyzer/model/account.h"

#include <algorithm>
#include <map>

namespace vramtrace {

namespace {

Account account_of(const ledger::Balance& balance, const std::vector<ledger::Holding>& holdings,
                   const ledger::State& state, const Stacks& stacks) {
  std::vector<ledger::Holding> blocks;
  std::vector<ledger::Holding> caches;
  for (const ledger::Holding& holding : holdings)
    (state.stacks[holding.totals].memory == Memory::kCache ? caches : blocks).push_back(holding);
  return {.tensor_bytes = balance.tensor,
          .cached_bytes = balance.idle(),
          .direct_bytes = balance.direct + balance.pooled,
          .context_bytes = balance.context,
          .unattributed_bytes = balance.unattributed,
          .lines = group_by_line(blocks, state, stacks),
          .cache_lines = group_by_line(caches, state, stacks)};
}

Account account_by(const auto& amount_of, const ledger::Balance& balance,
                   const ledger::State& state, uint16_t device, const Stacks& stacks) {
  std::vector<ledger::Holding> holdings;
  for (uint32_t index = 0; index < state.stacks.size(); ++index) {
    if (state.stacks[index].device != device) continue;
    const ledger::Amount amount = amount_of(state.stacks[index]);
    if (amount.blocks > 0) holdings.push_back({index, amount});
  }
  Account account = account_of(balance, holdings, state, stacks);
  account.time_ns = state.shutdown_ns.value_or(state.now.time_ns);
  for (const ledger::LayerTotals& totals : state.layers) {
    if (totals.device != device) continue;
    const ledger::Amount amount = amount_of(totals);
    if (amount.blocks > 0) account.layers.push_back({totals.layer, amount});
  }
  return account;
}

}  // namespace

std::vector<AccountLine> group_by_line(std::span<const ledger::Holding> holdings,
                                       const ledger::State& state, const Stacks& stacks) {
  std::vector<ledger::Holding> sorted(holdings.begin(), holdings.end());
  std::ranges::stable_sort(sorted, std::greater(), [](auto& held) { return held.amount.bytes; });
  std::vector<AccountLine> lines;
  std::map<std::pair<const Site*, const Site*>, size_t> places;
  for (const ledger::Holding& holding : sorted) {
    const Blame& blame = stacks.blame(state.stacks[holding.totals].stack);
    const auto [place, is_new] =
        places.try_emplace({blame.site, blame.library_line()}, lines.size());
    if (is_new) lines.push_back({&blame});
    AccountLine& line = lines[place->second];
    line.bytes += holding.amount.bytes;
    line.count += holding.amount.blocks;
    line.holdings.push_back(holding);
    if (!blame.library.empty() && state.stacks[holding.totals].memory != Memory::kTensor) {
      line.bytes_by_library[blame.library] += holding.amount.bytes;
    }
    if (const std::string node = stacks.autograd_node(blame.stack); !node.empty())
      line.bytes_by_node[node] += holding.amount.bytes;
  }
  std::map<const Site*, size_t> rows;
  for (const AccountLine& line : lines) ++rows[line.blame->site];
  for (AccountLine& line : lines)
    line.shows_library = rows[line.blame->site] > 1 && line.blame->library_line() != nullptr;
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
  if (when == When::kNow) return make_account(state, device, stacks);
  const bool at_peak = when == When::kPeak;
  const ledger::Device& seen = state.devices[device];
  Account account = account_by(
      [&](const auto& totals) { return at_peak ? ledger.at_peak(totals) : ledger.at_end(totals); },
      at_peak ? seen.peak : ledger.end_balance(device), state, device, stacks);
  account.when = when;
  if (at_peak) {
    account.time_ns = seen.peak_moment.time_ns;
    account.request = seen.peak_request;
    account.moment = seen.peak_moment;
  }
  return account;
}

Account make_account(const ledger::State& state, uint16_t device, const Stacks& stacks) {
  return account_by([](const auto& totals) { return totals.live; }, state.devices[device].now,
                    state, device, stacks);
}

Account make_account(const ledger::State& state, const ledger::Failures& failures,
                     const Stacks& stacks) {
  std::map<uint32_t, ledger::Amount> amounts;
  std::vector<LayerHolding> layers;
  for (const ledger::BlockGroup& group : groups_at(state, failures)) {
    ledger::Amount& sum = amounts[group.totals];
    sum = {sum.bytes + group.amount.bytes, sum.blocks + group.amount.blocks};
    layers.push_back({group.layer, group.amount});
  }
  for (const auto& [totals, amount] : failures.snapshot.holdings) amounts[totals] = amount;
  std::vector<ledger::Holding> holdings;
  holdings.reserve(amounts.size());
  for (const auto& [totals, amount] : amounts) holdings.push_back({totals, amount});
  Account account = account_of(failures.balance, holdings, state, stacks);
  account.when = When::kFailure;
  account.time_ns = failures.last.time_ns;
  account.layers = std::move(layers);
  account.request = failures.details;
  account.request.stack = failures.stack;
  account.moment = failures.last;
  return account;
}

std::vector<ledger::BlockGroup> groups_at(const ledger::State& state,
                                          const ledger::Failures& failures) {
  if (!failures.snapshot.groups.empty()) return failures.snapshot.groups;
  std::vector<ledger::BlockGroup> groups;
  for (const auto& [index, amount] : failures.snapshot.holdings) {
    const ledger::StackTotals& totals = state.stacks[index];
    if (totals.memory == Memory::kCache) continue;
    groups.push_back({.totals = index,
                      .flags = static_cast<uint16_t>(totals.flags),
                      .amount = amount,
                      .birth = failures.last});
  }
  return groups;
}

}  // namespace vramtrace
