#include "preload/census/suspects.h"

#include <algorithm>
#include <unordered_map>

#include "preload/stacks/stack_table.h"

namespace vramtrace::preload::census {

namespace {

using ledger::Moment;
using ledger::StackTotals;

// A step's tensors may overlap the next step's, and a workspace outlives them all. Neither comes
// from this many turns.
constexpr uint64_t kLoopTurns = 4;
constexpr uint64_t kManyBlocks = 8;
// A quarter of the least leak that gets a warning.
constexpr uint64_t kWorthASearch = 16 << 20;
constexpr uint64_t kLargestWorkspace = 32 << 20;
// They take about 20 MiB.
constexpr size_t kMostBlocks = 190'000;

uint64_t turn_of(const Moment& moment) { return std::max(moment.step, moment.pass); }

// One tensor is replaced by ever larger ones.
bool is_rebuilt(const StackTotals& totals) {
  const std::vector<ledger::Span>& spans = totals.history;
  // A model's first call rises too, and then falls.
  if (spans.size() < kManyBlocks || totals.live.blocks * kLoopTurns > totals.allocated.blocks ||
      totals.live.bytes < spans.end()[-2].floor) {
    return false;
  }
  for (size_t at = spans.size() / 4; at + 3 < spans.size(); ++at) {
    if (spans[at].floor >= spans[at + 2].floor) return false;
  }
  return true;
}

// With no steps and no model, the temporaries of another line tell a loop from the filling of a
// list.
bool piles_up_unmarked(const ledger::State& state, const StackTotals& totals, bool is_end) {
  const Moment last = totals.last();
  if (totals.live.blocks < kManyBlocks || turn_of(last) > 0 ||
      totals.live.blocks <= 2 * uint64_t{totals.lives.usual()}) {
    return false;
  }
  if (is_end) return turn_of(state.now) == 0;
  return std::ranges::any_of(state.stacks, [&](const StackTotals& other) {
    return other.memory == Memory::kTensor && other.lives.freed > 1 &&
           other.allocated.blocks >= kManyBlocks && other.first.call_count < last.call_count &&
           other.last().call_count > totals.first.call_count;
  });
}

}  // namespace

void Suspects::learn_new_stacks() { stack_table::extend_innermost_lines(lines_); }

// Copies of a model come from one line of its layers, but often from different callers.
void Suspects::start_piles(const ledger::State& state, bool is_end) {
  const auto line_of = [&](const StackTotals& totals) {
    const bool lasts = totals.memory == Memory::kTensor && totals.lives.freed == 0;
    return lasts && totals.stack < lines_.size() ? lines_[totals.stack] : 0;
  };
  std::unordered_map<uint64_t, Moment> newest;
  for (const StackTotals& totals : state.stacks) {
    Moment& known = newest[line_of(totals)];
    if (totals.last().call_count > known.call_count) known = totals.last();
  }
  piles_.assign(state.stacks.size(), {});
  searched_bytes_.resize(state.stacks.size());
  for (size_t at = 0; at < piles_.size(); ++at) {
    const StackTotals& totals = state.stacks[at];
    if (totals.memory != Memory::kTensor || totals.live.blocks == 0) continue;
    piles_[at].newest = line_of(totals) != 0 ? newest[line_of(totals)] : totals.last();
    piles_[at].has_all = is_rebuilt(totals) || piles_up_unmarked(state, totals, is_end);
  }
}

bool Suspects::is_old(const ledger::State& state, const ledger::Block& block) const {
  const StackTotals& totals = state.stacks[block.totals];
  const Pile& pile = piles_[block.totals];
  return totals.memory == Memory::kTensor &&
         (pile.has_all ||
          (!block.birth.is_in_turn_of(pile.newest) &&
           totals.allocated.blocks - block.number >= 2 * uint64_t{totals.lives.usual()}));
}

bool Suspects::look(const Ledger& ledger, bool is_end) {
  const ledger::State& state = ledger.state();
  start_piles(state, is_end);
  ledger.for_each_live_block([&](const ledger::Block& block) {
    if (!is_old(state, block)) return;
    Pile& pile = piles_[block.totals];
    pile.old = {pile.old.bytes + block.bytes, pile.old.blocks + 1};
    pile.first_turn = std::min(pile.first_turn, turn_of(block.birth));
    pile.last_turn = std::max(pile.last_turn, turn_of(block.birth));
  });
  uint64_t new_bytes = 0;
  bool has_many = false;
  for (size_t at = 0; at < piles_.size(); ++at) {
    Pile& pile = piles_[at];
    if (pile.old.blocks == 0) continue;
    const uint64_t turns = std::min(pile.old.blocks, pile.last_turn - pile.first_turn + 1);
    const bool is_copy = state.stacks[at].lives.freed == 0 &&
                         turn_of(pile.newest) >= pile.first_turn + (is_end ? 1 : kLoopTurns);
    pile.is_suspect = pile.has_all || is_copy || turns >= kLoopTurns;
    const uint64_t least = is_end ? searched_bytes_[at] + 1 : 2 * searched_bytes_[at];
    if (!pile.is_suspect || pile.old.bytes < least) continue;
    new_bytes += pile.old.bytes;
    has_many |= turns >= kManyBlocks;
  }
  return new_bytes >= kWorthASearch || has_many;
}

Blocks Suspects::take_blocks(const Ledger& ledger, bool wants_all) {
  const ledger::State& state = ledger.state();
  Blocks blocks{.wants_all = wants_all};
  ledger.for_each_live_block([&](const ledger::Block& block) {
    const StackTotals& totals = state.stacks[block.totals];
    if (totals.memory != Memory::kTensor || blocks.all.size() >= kMostBlocks ||
        blocks.all.find(block.address, Block::kGroup) != nullptr) {
      return;
    }
    const bool old = (wants_all || piles_[block.totals].is_suspect) && is_old(state, block);
    // Python cannot reach a workspace, and to learn that would take the whole heap.
    const bool may_be_workspace = !piles_[block.totals].is_suspect && totals.lives.freed > 0 &&
                                  block.number <= 2 * kLoopTurns &&
                                  block.bytes <= kLargestWorkspace;
    const bool is_wanted = wants_all ? !may_be_workspace : old;
    blocks.all.insert({.key = block.address,
                       .group = Block::kGroup,
                       .stack = totals.stack,
                       .bytes = block.bytes,
                       .device = totals.device,
                       .is_old = old,
                       .is_wanted = is_wanted});
    if (is_wanted) blocks.wanted_bytes += block.bytes;
  });
  for (size_t at = 0; at < piles_.size(); ++at) {
    if (piles_[at].is_suspect && piles_[at].old.bytes >= 2 * searched_bytes_[at])
      searched_bytes_[at] = piles_[at].old.bytes;
  }
  return blocks;
}

}  // namespace vramtrace::preload::census
