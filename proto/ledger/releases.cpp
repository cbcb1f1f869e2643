// Lifetimes: when a run of frees ends, each stack learns how long its blocks had lived.
#include <algorithm>
#include <utility>

#include "proto/ledger.h"

namespace vramtrace {

namespace {

void add_life(ledger::Lives& lives, uint32_t life) {
  lives.freed = std::min(lives.freed + 1, 3U);
  if (life <= lives.third) return;
  lives.third = life;
  if (lives.third > lives.second) std::swap(lives.third, lives.second);
  if (lives.second > lives.longest) std::swap(lives.second, lives.longest);
}

}  // namespace

void Ledger::end_release() {
  ledger::Release& release = state_.last_release;
  for (const ledger::FreedBlock& freed : release.blocks) {
    const ledger::Block& block = freed.block;
    ledger::StackTotals& totals = state_.stacks[block.totals];
    // How long a block waited for the collector says nothing of how long it was needed.
    add_life(totals.lives, freed.by_collector
                               ? 0
                               : static_cast<uint32_t>(totals.allocated.blocks) - block.number);
    release.weight += (block.bytes >> 10) * (freed.call_count - block.birth.call_count);
  }
  if (release.blocks.size() > 1) add_losses();
  if (release.weight > state_.heaviest_release.weight) std::swap(release, state_.heaviest_release);
  release.blocks.clear();
  release.weight = 0;
}

void Ledger::add_losses() {
  const std::vector<ledger::FreedBlock>& blocks = state_.last_release.blocks;
  losses_.resize(state_.stacks.size());
  for (const ledger::FreedBlock& freed : blocks) {
    PartialLoss& loss = losses_[freed.block.totals];
    if (loss.oldest == nullptr) loss.oldest = loss.newest = &freed;
    if (freed.block.number < loss.oldest->block.number) loss.oldest = &freed;
    if (freed.block.number > loss.newest->block.number) loss.newest = &freed;
    loss.amount = {loss.amount.bytes + freed.block.bytes, loss.amount.blocks + 1};
  }
  for (const ledger::FreedBlock& freed : blocks) {
    const auto [amount, oldest, newest] = std::exchange(losses_[freed.block.totals], {});
    if (amount.blocks < 2) continue;
    ledger::StackTotals& totals = state_.stacks[freed.block.totals];
    totals.collections += oldest->by_collector ? 1 : 0;
    if (amount.bytes <= totals.largest_loss.amount.bytes) continue;
    totals.largest_loss = {amount, oldest->block.birth, newest->block.birth, oldest->freeing_stack,
                           oldest->by_collector};
  }
}

}  // namespace vramtrace
