#include "analyzer/analyses/lifetimes.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>

#include "analyzer/analyses/tuning.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

class Sorter {
 public:
  Sorter(const Process& process, std::span<const Oom> ooms) : process_(process), ooms_(ooms) {}

  void add(const ledger::Block& block, Fate fate, const ledger::FreedBlock* death) {
    const ledger::State& state = process_.state();
    const ledger::StackTotals& totals = state.stacks[block.totals];
    if (totals.memory == Memory::kCache ||
        block.birth.time_ns > state.shutdown_ns.value_or(UINT64_MAX)) {
      return;
    }
    const ledger::Failures* failure = last_failure_on(ooms_, totals.device);
    if (failure != nullptr) {
      const uint64_t end_ns = failure->last.time_ns;
      if (block.birth.time_ns > end_ns || (death != nullptr && death->time_ns <= end_ns)) return;
    }
    const Blame& blame = process_.stacks.blame(totals.stack);
    const bool is_weight = blame.purpose.is_weights();
    // The newest model goes with its function, while something else keeps the older ones.
    if (failure != nullptr || (fate == Fate::kFreedAtEnd && (went_at_exit(*death) || is_weight))) {
      fate = Fate::kHeld;
    }
    const uint32_t freeing_stack = fate == Fate::kHeld ? 0 : death->freeing_stack;
    const auto [known, is_new] = places_.try_emplace(
        {place_of(blame, failure), totals.device, totals.memory, fate, freeing_stack}, all_.size());
    if (is_new)
      all_.push_back({.fate = fate, .death = death != nullptr ? *death : ledger::FreedBlock()});
    Survivors& survivors = all_[known->second];
    survivors.blocks.push_back(block);
    uint32_t& usual_life = survivors.usual_lives[block.totals];
    usual_life = std::max(usual_life, death != nullptr ? death->usual_life : totals.lives.usual());
    survivors.has_freed_others |= fate != Fate::kFreedEarlier && totals.lives.freed > 0;
  }

  std::vector<Survivors> take() {
    for (Survivors& survivors : all_) drop_workspaces(survivors.blocks);
    std::erase_if(all_, [](const Survivors& survivors) { return survivors.blocks.empty(); });
    for (Survivors& survivors : all_) {
      std::ranges::sort(survivors.blocks, {}, [](const ledger::Block& block) {
        return std::tuple(block.birth.time_ns, block.birth.call_count, block.number);
      });
      survivors.totals = &process_.totals_of(survivors.blocks.back());
      survivors.blame = &process_.stacks.blame(survivors.totals->stack);
    }
    std::ranges::stable_sort(all_, {},
                             [](const Survivors& one) { return std::pair(one.totals, one.fate); });
    return std::move(all_);
  }

 private:
  // A stack, or a line, or a cell's text and a line in it.
  using Place = std::tuple<uint32_t, const Site*, std::string_view, uint32_t>;

  bool went_at_exit(const ledger::FreedBlock& death) const {
    return death.after_shutdown ||
           process_.stacks.calls(death.freeing_stack, Call::kFinalizersAtExit);
  }

  // Some releases keep cuBLAS's workspaces from a line's first call on. One of a size is no pile.
  void drop_workspaces(std::vector<ledger::Block>& blocks) const {
    std::map<uint64_t, size_t> counts;
    for (const ledger::Block& block : blocks) ++counts[block.bytes];
    std::erase_if(blocks, [&](const ledger::Block& block) {
      const ledger::StackTotals& totals = process_.totals_of(block);
      return totals.memory == Memory::kTensor && block.number <= tuning::kLoopTurns &&
             counts[block.bytes] == 1 && process_.stacks.pytorch().may_be_workspace(block.bytes) &&
             (totals.lives.freed > 0 || is_surely_workspace(block.bytes));
    });
  }

  Place place_of(const Blame& blame, const ledger::Failures* failure) const {
    const Site* line = blame.lines.first;
    if (line == nullptr) return {blame.stack, nullptr, "", 0};
    // A cell is often edited between its runs.
    if (blame.purpose.is_weights()) return {0, line->is_in_cell ? nullptr : line, "weights", 0};
    if (!line->cell_hash.empty() && blame.purpose.phase == Phase::kNone)
      return {0, nullptr, line->cell_hash, line->line};
    const bool was_retried =
        failure != nullptr && std::ranges::count(ooms_, failure->device, &Oom::device) > 1;
    return was_retried ? Place{0, line, "", static_cast<uint32_t>(blame.purpose.phase)}
                       : Place{blame.stack, nullptr, "", 0};
  }

  const Process& process_;
  std::span<const Oom> ooms_;
  std::map<std::tuple<Place, uint16_t, Memory, Fate, uint32_t>, size_t> places_;
  std::vector<Survivors> all_;
};

// The Python frame that dropped the last reference: the innermost, or the one above all finalizers.
uint32_t releasing_frame(const Process& process, uint32_t freeing_stack) {
  const trace::Records& records = *process.records;
  uint32_t releaser = records.stacks[freeing_stack].python;
  uint32_t frame = releaser;
  for (const Site* site : process.stacks.sites(freeing_stack)) {
    if (!site->is_python || frame == 0) continue;
    frame = records.frames[frame].caller;
    if (is_call(*site, Call::kFinalizer)) releaser = frame;
  }
  return releaser;
}

}  // namespace

const ledger::Failures* last_failure_on(std::span<const Oom> ooms, uint16_t device) {
  const auto found = std::ranges::find_if(ooms, [&](const Oom& oom) {
    return oom.device() == device && oom.outcome <= Oom::Outcome::kGaveUp;
  });
  return found != ooms.end() ? found->failures : nullptr;
}

std::vector<Survivors> survivors_of(const Process& process, std::span<const Oom> ooms) {
  Sorter sorter(process, ooms);
  for (const ledger::Block& block : process.ledger.live_blocks())
    sorter.add(block, Fate::kHeld, nullptr);
  for (const auto& freed : process.state().last_release.blocks)
    sorter.add(freed.block, Fate::kFreedAtEnd, &freed);
  for (const auto& freed : process.state().heaviest_release.blocks)
    sorter.add(freed.block, Fate::kFreedEarlier, &freed);
  return sorter.take();
}

bool went_by_themselves(const Process& process, const Survivors& survivors) {
  const uint32_t freeing_stack = survivors.death.freeing_stack;
  // Communicators are no results to collect, and a tidy job destroys them all as it ends.
  if (survivors.blame->is_by_nccl() ||
      process.stacks.calls(freeing_stack, Call::kNotebookCleanUp)) {
    return true;
  }
  // They were never given back, and went with their whole pool.
  if (survivors.blame->api == kJobPoolApi && freeing_stack == 0) return true;
  // Python frees a function's locals at the line that called it, after popping its frame.
  const trace::Records& records = *process.records;
  const uint32_t releaser = releasing_frame(process, freeing_stack);
  const trace::Stack& allocator = records.stacks[survivors.totals->stack];
  const uint32_t innermost =
      allocator.python != 0 ? allocator.python : records.stacks[allocator.backward].python;
  if (innermost == 0) return false;
  uint32_t frame = records.frames[innermost].caller;
  while (frame != 0 && frame != releaser) frame = records.frames[frame].caller;
  return frame == releaser;
}

}  // namespace vramtrace
