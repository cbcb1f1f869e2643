#include "analyzer/analyses/timelines/columns.h"

#include <algorithm>
#include <optional>

namespace vramtrace {

Columns::Columns(const Process& process, uint16_t device, size_t max_stacks) {
  const ledger::State& state = process.state();
  // A stack weighs the most it ever had, and twice that if it had it at the peak.
  std::vector<ledger::Holding> weights;
  for (uint32_t index = 0; index < state.stacks.size(); ++index) {
    const ledger::StackTotals& totals = state.stacks[index];
    if (totals.device != device || totals.memory == Memory::kCache) continue;
    weights.push_back({index, {totals.max_bytes + process.ledger.at_peak(totals).bytes}});
  }
  std::ranges::stable_sort(weights, std::greater(), [](auto& held) { return held.amount.bytes; });
  std::vector<bool> is_heavy(state.stacks.size());
  for (size_t at = 0; at < std::min(max_stacks, weights.size()); ++at) {
    is_heavy[weights[at].totals] = true;
  }

  const auto join = [&](std::optional<uint32_t>& column, const Column& fresh) {
    if (!column) {
      column = columns_.size();
      columns_.push_back(fresh);
    }
    members_.emplace_back(fresh.totals, *column);
  };
  std::optional<uint32_t> other_lines;
  size_t lines = 0;
  for (const AccountLine& line : group_by_line(weights, state, process.stacks)) {
    const bool is_named = lines++ < max_stacks || is_heavy[line.holdings.front().totals];
    std::optional<uint32_t> rest;
    for (const ledger::Holding& holding : line.holdings) {
      if (std::optional<uint32_t> own; is_heavy[holding.totals]) {
        join(own, {Column::Kind::kStack, holding.totals, line.blame});
      } else if (is_named) {
        join(rest, {Column::Kind::kRestOfLine, holding.totals, line.blame});
      } else {
        join(other_lines, {Column::Kind::kOtherLines, holding.totals});
      }
    }
  }
  std::ranges::sort(members_);
}

}  // namespace vramtrace
