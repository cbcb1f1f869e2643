#include "analyzer/model/climb.h"

#include <algorithm>
#include <map>

#include "analyzer/model/loop.h"
#include "analyzer/trace/text.h"

namespace vramtrace {

namespace {

using ledger::Holder;
using ledger::less_or_zero;

constexpr uint64_t kLeastLoopTurns = 5;
constexpr size_t kMaxCandidates = 2048;
// A last synchronise, or a copy of the result, is not more work.
constexpr uint64_t kClosingCalls = 8;

class Judge {
 public:
  explicit Judge(const Process& process)
      : process_(process), state_(process.state()), activities_(activities_of(process)) {
    std::ranges::copy_if(activities_, std::back_inserter(loops_), [](const Activity& activity) {
      return activity.count >= kLeastLoopTurns && (activity.holder || activity.is_kernel());
    });
  }

  std::optional<Climb> climb(const Holder& holder, const Rise& rise) const {
    Climb climb{&holder, &process_.stacks.blame(holder.stack), rise, rise.rises};
    if (rise.bursts >= kLeastLoopTurns) climb.cycles = std::min(rise.rises, rise.bursts);
    if (!lasts_with_its_loop(rise) || follows_the_input(holder, rise) || is_one_call(climb)) {
      return std::nullopt;
    }
    if (is_in_model(holder.stack)) climb.cycles = turns_of_outer_loop(climb);
    if (less_or_zero(process_.ledger.at_end(holder).bytes, rise.base) < rise.bytes / 2) {
      climb.fate = is_freed_in_clean_up(climb) ? Climb::Fate::kFreedInCleanUp : Climb::Fate::kFreed;
    }
    return climb;
  }

  // `climbs` are all of the process's.
  Climb::End end_of(const Climb& climb, const std::vector<Climb>& climbs) const {
    const Rise& rise = climb.rise;
    if (tail_of(rise) <= std::max(rise.patience + 2, (rise.end.clock - rise.start.clock) / 3))
      return Climb::End::kJob;
    const auto any_loop = [&](auto test) { return std::ranges::any_of(loops_, test); };
    const auto runs_in_rise = [&](const Activity& loop) {
      return loop.spans(rise.middle()) &&
             count_within(loop, {rise.start, rise.end}) >= kLeastLoopTurns;
    };
    if (any_loop([&](auto& loop) { return is_in_backward(loop.stack) && runs_in_rise(loop); }) ||
        keeps_graphs(rise, climbs)) {
      return Climb::End::kLoop;
    }
    // A model's outputs are also collected on purpose: as features to train on, as an index, or
    // one for each shape in a warm-up.
    const bool is_inference =
        any_loop([&](auto& loop) { return is_in_model(loop.stack) && runs_in_rise(loop); });
    const bool training_follows = any_loop([&](const Activity& loop) {
      return is_in_backward(loop.stack) && loop.last.clock > rise.end.clock;
    });
    return is_inference && !training_follows && !is_gathered(climb) && !sweeps_sizes(*climb.holder)
               ? Climb::End::kLoop
               : Climb::End::kPreparation;
  }

 private:
  uint64_t tail_of(const Rise& rise) const {
    return less_or_zero(state_.now.clock, rise.end.clock);
  }

  // A call's result is a tensor or two. With its graph, something of every layer stays too.
  static bool keeps_graphs(const Rise& rise, const std::vector<Climb>& climbs) {
    std::map<const Site*, double> blocks_per_call;
    for (const Climb& climb : climbs) {
      if (climb.blame->model_call == nullptr || rise.middle() < climb.rise.start.clock ||
          rise.middle() > climb.rise.end.clock) {
        continue;
      }
      blocks_per_call[climb.blame->model_call] +=
          static_cast<double>(climb.rise.blocks) / static_cast<double>(climb.cycles);
    }
    return std::ranges::any_of(blocks_per_call, [](auto& call) { return call.second > 2.5; });
  }

  // What it keeps in a turn is twice as much at one end of its history as at the other.
  static bool sweeps_sizes(const Holder& holder) {
    const std::vector<ledger::Span>& spans = holder.history;
    const size_t third = spans.size() / 3;
    // The first turn also takes the libraries' workspaces.
    const size_t first = spans.size() / 8;
    const uint64_t early = less_or_zero(spans[first + third].floor, spans[first].floor);
    const uint64_t late = less_or_zero(spans.back().floor, spans[spans.size() - 1 - third].floor);
    return early > 0 && std::max(early, late) >= 2 * std::min(early, late);
  }

  // One block of the rise's size came right after it, as from torch.cat.
  bool is_gathered(const Climb& climb) const {
    const Rise& rise = climb.rise;
    return std::ranges::any_of(activities_, [&](const Activity& later) {
      return later.holder != nullptr && later.count < kLeastLoopTurns &&
             later.first.clock > rise.end.clock &&
             later.first.clock <= rise.end.clock + rise.patience &&
             later.holder->max_bytes >= rise.bytes / 4 * 3 &&
             later.holder->max_bytes <= 2 * climb.holder->max_bytes;
    });
  }

  // To the end of the job, or of a loop that then gave way to another phase.
  bool lasts_with_its_loop(const Rise& rise) const {
    const uint64_t tail = tail_of(rise);
    if (tail <= rise.patience + 2) return true;
    if (rise.bursts < 2 * kLeastLoopTurns) return false;
    const uint64_t length = rise.end.clock - rise.start.clock;
    const uint64_t well_after =
        rise.end.clock + std::max(rise.patience, std::min(tail / 2, length / 6));
    return std::ranges::none_of(loops_, [&](const Activity& loop) {
      return loop.spans(rise.middle()) && loop.spans(well_after);
    });
  }

  // A model's stack rises once for each layer. Most lines around the model run once a step.
  uint64_t turns_of_outer_loop(const Climb& climb) const {
    const uint64_t slack = (climb.rise.end.clock - climb.rise.start.clock) / 8;
    std::map<uint64_t, int> votes;
    for (const Activity& loop : loops_) {
      const bool is_concurrent = loop.spans(climb.rise.start.clock + slack) &&
                                 loop.spans(climb.rise.end.clock - slack) &&
                                 loop.first.clock + slack >= climb.rise.start.clock;
      if (loop.holder != nullptr && is_concurrent && !is_in_model(loop.stack)) ++votes[loop.count];
    }
    const auto most = std::ranges::max_element(votes, {}, [](auto& vote) { return vote.second; });
    return most != votes.end() ? std::min(most->first, climb.cycles) : climb.cycles;
  }

  // One block, or each of a full buffer's, is replaced by ever larger ones, while the temporaries
  // around it grow too.
  bool follows_the_input(const Holder& holder, const Rise& rise) const {
    uint64_t bytes = rise.bytes;
    if (rise.blocks >= kLeastLoopTurns) {
      const std::vector<ledger::Span>& own = holder.history;
      if (own.back().floor_blocks > own[own.size() / 2].floor_blocks) return false;
      bytes /= rise.blocks;
    }
    return std::ranges::any_of(loops_, [&](const Activity& loop) {
      if (loop.holder == nullptr || loop.holder == &holder || !loop.spans(rise.middle()))
        return false;
      const std::vector<ledger::Span>& spans = loop.holder->history;
      const uint64_t growth = less_or_zero(spans.back().top, spans.front().top);
      return spans.back().floor == spans.front().floor && growth > bytes / 16;
    });
  }

  // A library's own loop over layers, parameters or channels also rises many times from one stack.
  // It takes a loop outside that call to make it growth.
  bool is_one_call(const Climb& climb) const {
    const auto is_repeated_by = [&](auto is_outside) {
      return std::ranges::any_of(loops_, [&](const Activity& loop) {
        return loop.spans(climb.rise.middle()) && is_outside(loop);
      });
    };
    const uint32_t stack = climb.holder->stack;
    if (is_loading(stack)) {
      return climb.rise.bursts < 2 * kLeastLoopTurns ||
             !is_repeated_by([&](const Activity& loop) { return !is_loading(loop.stack); });
    }
    if (climb.blame->library == "NCCL") {
      return !is_repeated_by([](const Activity& loop) {
        return loop.holder == nullptr || loop.holder->memory == Memory::kTensor;
      });
    }
    return is_in_model(stack) &&
           !is_repeated_by([&](const Activity& loop) { return !is_in_model(loop.stack); }) &&
           could_be_layers(climb);
  }

  bool is_loading(uint32_t stack) const {
    const auto [known, is_new] = loading_.try_emplace(stack);
    if (is_new) {
      const Sites sites = process_.stacks.sites(stack);
      // An optimizer makes its state in its first step, one parameter at a time.
      known->second = vramtrace::is_loading(sites) ||
                      (!is_in_model(stack) && std::ranges::any_of(sites, [](const Site* site) {
                        return contains(site->file, "/torch/optim/");
                      }));
    }
    return known->second;
  }

  bool is_in_backward(uint32_t stack) const {
    const trace::Stack& recorded = process_.records->stacks[stack];
    return recorded.backward != 0 || recorded.autograd_node != 0;
  }

  bool is_in_model(uint32_t stack) const {
    return is_in_backward(stack) || process_.stacks.blame(stack).model_call != nullptr;
  }

  // Each layer has a parameter that was there before. And unless the model is a plain sequence,
  // some line of it, such as an embedding or a head, runs only once in a pass.
  bool could_be_layers(const Climb& climb) const {
    uint64_t earlier_blocks = 0;
    bool some_line_is_rare = false;
    for (const Activity& activity : activities_) {
      if (activity.holder == nullptr) continue;
      if (activity.last.clock < climb.rise.start.clock) {
        earlier_blocks += process_.ledger.at_peak(*activity.holder).blocks;
      }
      some_line_is_rare |=
          activity.count < kLeastLoopTurns &&
          process_.stacks.blame(activity.stack).model_call == climb.blame->model_call;
    }
    if (climb.rise.rises > 4 * earlier_blocks) return false;
    const Sites sites = process_.stacks.sites(climb.holder->stack);
    return some_line_is_rare || is_in_backward(climb.holder->stack) ||
           (climb.rise.rises <= earlier_blocks && is_in_sequence(sites));
  }

  bool is_freed_in_clean_up(const Climb& climb) const {
    const Holder& holder = *climb.holder;
    const uint64_t freed = holder.drains.last.clock;
    if (state_.last_allocation.clock > freed || state_.now.clock > freed + kClosingCalls)
      return false;
    // Communicators are no results to collect, and a tidy job destroys them all as it ends.
    if (climb.blame->library == "NCCL") return true;
    // IPython empties a notebook's variables in an exit handler.
    if (passes_through(process_.stacks.sites(holder.drains.last_stack), {"atexit_operations"})) {
      return true;
    }
    // Python frees a function's locals at the line that called it, after popping its frame.
    const trace::Records& records = *process_.records;
    const uint32_t releaser = records.stacks[holder.drains.last_stack].python;
    const trace::Stack& allocator = records.stacks[holder.stack];
    const uint32_t innermost =
        allocator.python != 0 ? allocator.python : records.stacks[allocator.backward].python;
    if (innermost == 0) return false;
    uint32_t frame = records.frames[innermost].caller;
    while (frame != 0 && frame != releaser) frame = records.frames[frame].caller;
    return frame == releaser && is_main_loop(climb.rise);
  }

  // Not a last evaluation. A loop frees what it allocates, which building a model hardly does.
  bool is_main_loop(const Rise& rise) const {
    const auto first_loop = std::ranges::find_if(loops_, [](const Activity& loop) {
      return loop.holder != nullptr && loop.holder->drains.count >= kLeastLoopTurns;
    });
    const uint64_t before =
        first_loop != loops_.end() ? less_or_zero(rise.start.clock, first_loop->first.clock) : 0;
    return before * 2 <= rise.end.clock - rise.start.clock;
  }

  const Process& process_;
  const ledger::State& state_;
  std::vector<Activity> activities_;
  std::vector<Activity> loops_;  // Allocations and kernels that recur.
  mutable std::unordered_map<uint32_t, bool> loading_;
};

}  // namespace

std::vector<Climb> climbs_of(const Process& process) {
  std::vector<std::pair<const Holder*, Rise>> candidates;
  for (const Holder& holder : process.state().holders) {
    if (holder.memory == Memory::kCache) continue;
    if (const auto rise = find_rise(holder)) candidates.emplace_back(&holder, *rise);
  }
  if (candidates.empty()) return {};
  std::ranges::stable_sort(candidates, std::greater(),
                           [](auto& pair) { return pair.second.bytes; });
  candidates.resize(std::min(candidates.size(), kMaxCandidates));

  const Judge judge(process);
  std::vector<Climb> climbs;
  for (const auto& [holder, rise] : candidates) {
    if (const auto climb = judge.climb(*holder, rise)) climbs.push_back(*climb);
  }
  for (Climb& climb : climbs) climb.end = judge.end_of(climb, climbs);
  return climbs;
}

}  // namespace vramtrace
