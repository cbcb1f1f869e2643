// Which of a device's stacks a timeline counts apart.
#pragma once

#include <vector>

#include "analyzer/analyses/timelines/timeline.h"

namespace vramtrace {

class Columns {
 public:
  Columns(const Process& process, uint16_t device, size_t max_stacks);

  const std::vector<Column>& list() const { return columns_; }

  // Adds up `amount_of(totals)` by column. `state` is the process's own, or an earlier one.
  template <typename AmountOf>
  std::vector<ledger::Amount> count(const ledger::State& state, AmountOf amount_of) const {
    std::vector<ledger::Amount> amounts(columns_.size());
    for (const auto& [totals, column] : members_) {
      if (totals >= state.stacks.size()) break;
      const ledger::Amount amount = amount_of(state.stacks[totals]);
      amounts[column].bytes += amount.bytes;
      amounts[column].blocks += amount.blocks;
    }
    return amounts;
  }

 private:
  std::vector<Column> columns_;
  std::vector<std::pair<uint32_t, uint32_t>>
      members_;  // An index into State::stacks and its column, in order.
};

}  // namespace vramtrace
