#include "analyzer/analyses/trends.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "analyzer/analyses/tuning.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

using Ending = Trend::Ending;
using ledger::Block;
using ledger::Moment;

// Each trend is compared with every activity of the process.
constexpr size_t kMaxTrends = 2048;

class TrendFinder {
 public:
  TrendFinder(const Process& process, std::span<const Oom> ooms) : process_(process), ooms_(ooms) {
    for (const ledger::StackTotals& totals : process.state().stacks) {
      if (totals.memory == Memory::kTensor && process.stacks.phase(totals.stack) == Phase::kLoading)
        loaded_blocks_ += totals.allocated.blocks;
    }
  }

  // A full buffer, a cache that is reset and a step's activations all have blocks from many turns,
  // but none much older than those that they have freed.
  std::optional<Trend> outliving(const Survivors& survivors) const {
    Trend trend{survivors.totals, survivors.blame, split(survivors, true)};
    if (!trend.blame->is_on_nccls_thread() && is_unmarked(survivors, trend.generations)) {
      trend.generations = split(survivors, false);
      trend.has_marks = false;
    }
    for (const Generation& generation : trend.generations) {
      trend.bytes += generation.bytes;
      trend.blocks += generation.blocks;
    }
    trend.has_freed_others = survivors.has_freed_others;
    add_failed_generation(trend);
    if (trend.generations.size() < 2) return std::nullopt;
    const Generation& median = trend.generations[(trend.generations.size() - 1) / 2];
    const auto newest = std::ranges::find(survivors.blocks.rbegin(), survivors.blocks.rend(),
                                          median.totals, &Block::totals);
    const uint64_t age = less_or_zero(newest->number, median.number);
    const uint32_t usual_life = survivors.usual_lives.at(median.totals);
    trend.follows_failure = std::ranges::any_of(ooms_, [&](const Oom& oom) {
      const uint64_t time_ns = oom.failures->first.time_ns;
      return oom.device() == trend.totals->device &&
             trend.generations.end()[-2].birth.time_ns < time_ns &&
             time_ns < trend.generations.back().birth.time_ns;
    });
    // A model that is replaced only once the next is built must fit twice, and so must a retry.
    const bool fits_twice =
        failure_on(trend) != nullptr && (trend.is_weights() || trend.follows_failure);
    trend.is_routine = usual_life > 0 && ratio(age, usual_life) <= tuning::kOutlives && !fits_twice;
    trend.was_dropped = was_dropped(survivors, trend);
    return trend.is_routine && !trend.was_dropped ? std::nullopt : std::optional(trend);
  }

  // Returns false when the trend had stopped by itself, or was never a loop.
  bool add_ending(Trend& trend, const Survivors* survivors) const {
    const Window window = trend.window();
    const Fate fate = survivors != nullptr ? survivors->fate : Fate::kFreedEarlier;
    // A release that the stack starts over after is one tooth of a saw.
    if (survivors != nullptr && fate == Fate::kFreedEarlier &&
        trend.totals->last().time_ns > survivors->death.time_ns) {
      return false;
    }
    const ledger::Failures* failure = failure_on(trend);
    const Moment end = failure != nullptr ? failure->last : process_.state().now;
    trend.ending = failure != nullptr ? Ending::kRanOut : Ending::kHeld;
    if (trend.is_weights()) return fate == Fate::kHeld;

    const uint64_t tail = less_or_zero(end.call_count, window.last.call_count);
    const uint64_t patience = patience_of(trend);
    if (!trend.has_marks && !is_loop(trend, tail <= patience)) return false;
    if (tail > patience && loop_went_on(window, window.last.call_count + patience)) return false;

    const bool trains = window.steps() > 0;
    const bool is_result = !trains && failure == nullptr && was_used(trend);
    if (fate != Fate::kHeld) {
      // A last evaluation's results also go as its function returns.
      const bool is_last_work = fate == Fate::kFreedAtEnd && no_work_follows(*survivors, end);
      const bool is_main_loop = trains || (is_last_work && window.calls() * 2 >= end.call_count);
      const bool was_kept = survivors != nullptr && is_main_loop && !is_result &&
                            went_by_themselves(process_, *survivors);
      trend.ending = !was_kept      ? Ending::kFreed
                     : is_last_work ? Ending::kCleanedUp
                                    : Ending::kLoopEnded;
      return true;
    }
    const bool model_follows = !trend.has_marks && end.model_calls > window.last.model_calls &&
                               trend.phase() == Phase::kNone;
    if (model_follows || is_result ||
        (tail > patience && ratio(tail, window.calls() + 1) > tuning::kPhaseShare)) {
      trend.ending = trains || !may_prepare(trend, end) ? Ending::kLoopEnded : Ending::kPreparation;
    }
    return trend.has_marks || !trend.may_be_meant() ||
           has_company(process_, *trend.blame, window, true);
  }

 private:
  const ledger::Failures* failure_on(const Trend& trend) const {
    return last_failure_on(ooms_, trend.totals->device);
  }

  // JAX waits for each of its many streams as it exits, so its calls are no measure of work.
  bool no_work_follows(const Survivors& survivors, const Moment& end) const {
    const uint64_t death = survivors.death.call_count;
    if (end.call_count < death + tuning::kCallsOfRealWork) return true;
    return survivors.blame->is_by_jax() && !process_.has_activity([&](const Activity& later) {
      return later.is_work() && later.last.call_count > death;
    });
  }

  // A rollout or a run of micro-batches goes with the next step. An evaluation's graphs go at once,
  // or when the next evaluation begins.
  bool was_dropped(const Survivors& survivors, const Trend& trend) const {
    const uint64_t steps = less_or_zero(survivors.death.step, trend.window().first.step);
    return survivors.fate != Fate::kHeld && process_.format_version > 1 &&
           (trend.totals->flags & kNoGradients) == 0 && trend.window().steps() == 0 &&
           trend.window().passes() + 1 >= tuning::kMany &&
           (steps == 0 || steps >= tuning::kLoopTurns) && !survivors.death.by_collector;
  }

  // Layers are loaded one after another too, but with no work between them.
  static bool is_later_turn(const Blame& blame, const Moment& earlier, const Moment& later) {
    return !earlier.is_in_turn_of(later) ||
           (blame.purpose.phase == Phase::kLoading && earlier.model_calls != later.model_calls);
  }

  std::vector<Generation> split(const Survivors& survivors, bool by_marks) const {
    const Site* line = survivors.blame->lines.first;
    const bool is_rerun_cell = line != nullptr && !line->cell_hash.empty() &&
                               survivors.blame->purpose.phase == Phase::kNone;
    std::vector<Generation> generations;
    uint64_t last_call = 0;
    for (const Block& block : survivors.blocks) {
      const uint64_t pause = less_or_zero(block.birth.call_count, last_call);
      last_call = block.birth.call_count;
      if (generations.empty() || !by_marks ||
          (survivors.blame->is_on_nccls_thread() && pause > tuning::kMany) ||
          is_later_turn(*survivors.blame, generations.back().birth, block.birth) ||
          (is_rerun_cell && generations.back().totals != block.totals)) {
        generations.push_back({block.birth, block.totals, block.number});
      }
      generations.back().bytes += block.bytes;
      ++generations.back().blocks;
    }
    return generations;
  }

  // Blocks of one turn are a model's layers or parameters, unless no model was at work.
  bool is_unmarked(const Survivors& survivors, const std::vector<Generation>& generations) const {
    const Phase phase = survivors.blame->purpose.phase;
    if (process_.format_version > 1) {
      const Window births{survivors.blocks.front().birth, survivors.blocks.back().birth};
      return generations.size() == 1 && births.is_outside_models(*survivors.blame);
    }
    // Format 1 lacks some marks, but one pass leaves no more than a few tensors for each parameter.
    const uint64_t blocks = generations.front().blocks;
    if (blocks * 2 <= survivors.blocks.size() || blocks < 2) return false;
    return phase == Phase::kNone || ((phase == Phase::kForward || phase == Phase::kBackward) &&
                                     blocks > tuning::kLoopTurns * loaded_blocks_);
  }

  void add_failed_generation(Trend& trend) const {
    const ledger::Failures* failure = failure_on(trend);
    if (failure == nullptr || trend.generations.size() > 1) return;
    const Blame& failed = process_.stacks.blame(failure->stack);
    const Moment& birth = trend.generations.back().birth;
    const bool is_made_again = failed.lines.first == trend.blame->lines.first &&
                               failed.purpose.phase == trend.phase() &&
                               is_later_turn(failed, birth, failure->last);
    // A retry may fail before it reaches the line that the first attempt had got to.
    const bool was_retried =
        trend.phase() == Phase::kForward && std::ranges::any_of(ooms_, [&](const Oom& oom) {
          const ledger::Failures& first = *oom.failures;
          return &first != failure && first.device == failure->device &&
                 first.last.is_in_turn_of(birth) &&
                 (failed.purpose.phase == Phase::kNone ||
                  !first.last.is_in_turn_of(failure->last)) &&
                 !process_.stacks.calls(first.stack, Call::kConvolutionTrial);
        });
    if (is_made_again || was_retried) {
      trend.generations.push_back({failure->last, trend.generations.back().totals});
    }
  }

  // How many calls a trend may be silent for. A leak in each epoch's validation pauses and resumes.
  static uint64_t patience_of(const Trend& trend) {
    const std::vector<Generation>& all = trend.generations;
    uint64_t longest_gap = 0;
    for (size_t at = 1; at < all.size(); ++at) {
      longest_gap = std::max(longest_gap, Window{all[at - 1].birth, all[at].birth}.calls());
    }
    return std::max(2 * longest_gap,
                    to_count(static_cast<double>(trend.window().calls()) * tuning::kPlateauShare));
  }

  // A line with no company is a loop only when the job ends in it, and it is most of the job or
  // asks for the same each time. A last pass over a model's tensors does neither.
  bool is_loop(const Trend& trend, bool ends_the_job) const {
    const Window window = trend.window();
    if (process_.stacks.calls(trend.totals->stack, Call::kComprehension) && !trend.is_rebuilt)
      return false;
    if (has_company(process_, *trend.blame, window)) return true;
    const bool repeats = std::ranges::all_of(trend.generations, [&](const Generation& one) {
      return one.bytes == trend.generations.front().bytes;
    });
    return ends_the_job && trend.generations.size() >= tuning::kMany &&
           (repeats || window.calls() * 2 >= window.last.call_count) &&
           !process_.has_activity([&](const Activity& later) {
             return later.first.call_count > window.last.call_count && later.computes();
           });
  }

  // As when a cache of plans has filled.
  bool loop_went_on(const Window& window, uint64_t until) const {
    return process_.has_activity([&](const Activity& activity) {
      return activity.computes() && activity.count >= tuning::kLoopTurns &&
             activity.spans(window.middle()) && activity.spans(until);
    });
  }

  // Data is loaded on purpose. So are a model's outputs collected: as features to train on, to join
  // into one tensor, or one of each size in a warm-up.
  bool may_prepare(const Trend& trend, const Moment& end) const {
    const Window window = trend.window();
    const auto [smallest, largest] =
        std::minmax(trend.generations.front().bytes, trend.generations.back().bytes);
    const uint64_t middle = trend.generations[trend.generations.size() / 2].bytes;
    const bool sweeps_sizes =
        std::min(ratio(middle, smallest + 1), ratio(largest, middle + 1)) > tuning::kOutlives;
    return window.passes() == 0 || end.step > window.last.step || sweeps_sizes || was_used(trend);
  }

  // A later line joined the generations into one tensor, or ran once for each. The newest may be
  // the query that the others are searched for, and each run may take a workspace too.
  bool was_used(const Trend& trend) const {
    const uint64_t times = trend.generations.size();
    return times >= tuning::kOften && process_.has_activity([&](const Activity& later) {
      if (later.totals == nullptr || later.first.call_count <= trend.window().last.call_count)
        return false;
      const uint64_t bytes = later.totals->max_bytes;
      const bool joins =
          later.count < tuning::kLoopTurns && bytes * 2 > trend.bytes && bytes <= 2 * trend.bytes;
      const auto is_each = [&](uint64_t runs) { return runs + 1 >= times && runs <= times + 1; };
      return joins || is_each(later.count) || is_each(later.count / 2);
    });
  }

  const Process& process_;
  std::span<const Oom> ooms_;
  uint64_t loaded_blocks_ = 0;
};

}  // namespace

bool has_company(const Process& process, const Blame& blame, const Window& window, bool frees) {
  return process.has_activity([&](const Activity& other) {
    const bool qualifies =
        frees ? other.makes_temporaries()
              : other.op != Op::kSelect && other.op != Op::kSample && other.op != Op::kGap;
    if (!qualifies || other.count < 2 || other.first.call_count >= window.last.call_count ||
        other.last.call_count <= window.first.call_count) {
      return false;
    }
    const Site* line = process.stacks.line(other.stack);
    return line != nullptr ? line != blame.lines.first : other.stack != blame.stack;
  });
}

std::vector<Trend> trends_of(const Process& process, std::span<const Oom> ooms) {
  const TrendFinder finder(process, ooms);
  const std::vector<Survivors> all = survivors_of(process, ooms);
  std::vector<std::pair<Trend, const Survivors*>> found;
  // For each stack: its newest blocks, and the bytes of those that are merely old.
  std::vector<std::pair<const Survivors*, uint64_t>> by_stack(process.state().stacks.size());
  const ledger::StackTotals* last_dropped = nullptr;
  for (const Survivors& survivors : all) {
    auto& [newest, old_bytes] = by_stack[survivors.blocks.back().totals];
    if (newest == nullptr || survivors.blocks.back().number > newest->blocks.back().number)
      newest = &survivors;
    if (auto trend = finder.outliving(survivors)) {
      if (!trend->is_routine) old_bytes += trend->bytes - trend->generations.back().bytes;
      // One evaluation speaks for all.
      if (trend->was_dropped && std::exchange(last_dropped, trend->totals) == trend->totals)
        continue;
      found.emplace_back(std::move(*trend), &survivors);
    }
  }
  for (size_t at = 0; at < by_stack.size(); ++at) {
    const auto [newest, old_bytes] = by_stack[at];
    auto trend = rebuilt_trend(process, process.state().stacks[at], newest);
    if (trend && old_bytes * 2 < trend->bytes) found.emplace_back(std::move(*trend), newest);
  }
  std::ranges::stable_sort(found, std::greater(), [](auto& one) { return one.first.bytes; });
  std::vector<Trend> trends;
  for (auto& [trend, survivors] : std::span(found).first(std::min(found.size(), kMaxTrends))) {
    trend.is_routine |= !finder.add_ending(trend, survivors);
    if (!trend.is_routine || trend.was_dropped) trends.push_back(std::move(trend));
  }
  return trends;
}

}  // namespace vramtrace
