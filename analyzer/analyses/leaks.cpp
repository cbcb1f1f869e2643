#include "analyzer/analyses/leaks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/time_spent.h"
#include "analyzer/analyses/tuning.h"

namespace vramtrace {

namespace {

using Ending = Trend::Ending;
using Kind = Leak::Kind;
using Unit = Rate::Unit;

// The first generation also has the workspaces, and the last may be cut short or still in use.
Rate rate_of(const Trend& trend, const ledger::Moment& now = {}) {
  const std::vector<Generation>& all = trend.generations;
  std::set<uint32_t> steps;
  for (const Generation& generation : all) steps.insert(generation.birth.step);
  const Window window = trend.window();
  const bool by_step = steps.size() >= std::min<uint64_t>(tuning::kLoopTurns, all.size());
  // One line of Python may allocate several times, and a library's call too.
  const bool knows_calls = trend.is_rebuilt ||
                           all.back().number - all.front().number + 1 == all.size() ||
                           trend.totals->memory != Memory::kTensor;
  const Unit unit =
      trend.has_marks && (by_step || window.passes() + 1 >= all.size() || trend.is_rebuilt)
          ? Unit::kStep
      : !trend.has_marks && knows_calls &&
              (trend.totals->memory == Memory::kTensor || trend.blame->library.empty())
          ? Unit::kCall
          : Unit::kTime;
  std::map<uint64_t, uint64_t> bytes_by_turn;
  for (const Generation& generation : all) {
    const uint64_t turn = unit == Unit::kTime   ? bytes_by_turn.size()
                          : unit == Unit::kCall ? generation.number
                          : by_step             ? generation.birth.step
                                                : generation.birth.pass;
    bytes_by_turn[turn] += generation.bytes;
  }
  const uint64_t span = bytes_by_turn.rbegin()->first - bytes_by_turn.begin()->first;
  // The newest may only be the running step's, which need not be one that keeps anything.
  if (bytes_by_turn.size() > tuning::kLoopTurns && !trend.is_rebuilt)
    bytes_by_turn.erase(--bytes_by_turn.end());
  const uint64_t last = bytes_by_turn.rbegin()->first;
  bytes_by_turn.erase(last);
  if (bytes_by_turn.size() > 2) bytes_by_turn.erase(bytes_by_turn.begin());
  if (bytes_by_turn.empty()) return {Unit::kTime, ratio(trend.bytes, all.size()), all.size()};
  uint64_t bytes = 0;
  for (const auto& [turn, kept] : bytes_by_turn) bytes += kept;
  const uint64_t turns = last - bytes_by_turn.begin()->first;
  const uint64_t period = trend.is_rebuilt ? 1 : std::llround(ratio(turns, bytes_by_turn.size()));
  const uint64_t most = unit != Unit::kStep ? UINT64_MAX : by_step ? now.step : now.pass;
  // A first input is made before the first pass begins.
  const uint64_t least = span + (by_step || most == 0 ? 1 : 0);
  return {unit, ratio(bytes, turns),
          std::min(span + (all.back().blocks > 0 ? period : 0), std::max(most, least)), period};
}

uint64_t times_of(const Trend& trend) {
  if (!trend.is_rebuilt) return trend.generations.size();
  if (!trend.has_marks) return rate_of(trend).count;
  return std::min(trend.window().turns() + 1, trend.totals->allocated.blocks);
}

bool are_alike(uint64_t one, uint64_t other) {
  return ratio(std::max(one, other) - std::min(one, other), std::max(one, other)) <=
         tuning::kSizeTolerance;
}

bool are_in_step(const Trend& one, const Trend& other) {
  const auto [fewer, more] = std::minmax({times_of(one), times_of(other)});
  return one.totals->memory == other.totals->memory &&
         (more - fewer <= 1 || are_alike(fewer, more)) &&
         one.window().first.call_count <= other.window().last.call_count &&
         other.window().first.call_count <= one.window().last.call_count;
}

bool is_of_same_call(const Trend& one, const Trend& other) {
  return one.phase() == Phase::kForward && other.phase() == Phase::kForward &&
         one.blame->model_caller == other.blame->model_caller &&
         one.is_rebuilt == other.is_rebuilt && are_in_step(one, other);
}

class LeakFinder {
 public:
  LeakFinder(const Process& process, Code& code, std::span<const Oom> ooms)
      : process_(process), code_(code), ooms_(ooms) {}

  // A model that is kept also keeps its gradients and its optimizer's state. A graph also keeps the
  // model's input, and what the loss saved. Otherwise each line is a cause of its own.
  std::vector<Leak> find() {
    for_each_lead([&](const Trend& lead) {
      if (lead.is_weights())
        gather(lead, Kind::kSteady, [&](const Trend& other) { return are_in_step(lead, other); });
    });
    for_each_lead([&](const Trend& lead) { gather_communicators(lead); });
    for_each_lead([&](const Trend& lead) { gather_model_call(lead); });
    for_each_lead([&](const Trend& lead) {
      gather(lead, lead.is_rebuilt ? Kind::kRebuilt : Kind::kSteady, [&](const Trend& other) {
        return other.blame->lines == lead.blame->lines &&
               other.totals->memory == lead.totals->memory &&
               other.may_be_meant() == lead.may_be_meant() &&
               (times_of(other) >= tuning::kMany) == (times_of(lead) >= tuning::kMany);
      });
    });
    std::erase_if(leaks_, [&](Leak& leak) { return !judge(leak); });
    for (Leak& leak : leaks_) add_keeper(leak, code_);
    std::ranges::stable_sort(leaks_, std::greater(), &Leak::bytes);
    return std::move(leaks_);
  }

 private:
  void for_each_lead(const auto& visit) {
    for (size_t at = 0; at < trends_.size(); ++at) {
      if (!taken_[at]) visit(trends_[at]);
    }
  }

  // A lead speaks for no trend that is far larger than its own part.
  void gather(const Trend& lead, Kind kind, const auto& belongs, uint64_t own_bytes = 0) {
    Leak& leak = leaks_.emplace_back(Leak{&process_, {lead}, kind, lead.ending});
    taken_[&lead - trends_.data()] = true;
    for (size_t at = 0; at < trends_.size(); ++at) {
      const Trend& other = trends_[at];
      if (taken_[at] || other.totals->device != lead.totals->device ||
          (other.is_routine && !lead.was_dropped) || !belongs(other) ||
          ratio(std::max(own_bytes, lead.bytes), other.bytes) < tuning::kLargeShare) {
        continue;
      }
      leak.trends.push_back(other);
      taken_[at] = true;
    }
  }

  // Connections pile up only with the communicators that they belong to.
  void gather_communicators(const Trend& lead) {
    if (!lead.blame->is_by_nccl() || lead.blame->is_connection()) return;
    gather(
        lead, Kind::kSteady,
        [&](const Trend& other) {
          return other.blame->is_by_nccl() &&
                 (other.blame->lines == lead.blame->lines || are_in_step(lead, other));
        },
        UINT64_MAX);
  }

  void gather_model_call(const Trend& lead) {
    const bool records_graph = (lead.totals->flags & kNoGradients) == 0;
    const auto in_step = [&](const Trend& other) {
      return !other.is_rebuilt && are_in_step(lead, other);
    };
    // Gradients have graphs of their own only under create_graph=True.
    if (lead.phase() == Phase::kBackward && records_graph && !lead.is_rebuilt) {
      return gather(lead, Kind::kSteady, in_step);
    }
    if (lead.phase() != Phase::kForward && !lead.is_rebuilt) return;
    uint64_t blocks = 0;
    uint64_t bytes = 0;
    bool has_twin = lead.blocks > 1;
    for (const Trend& other : trends_) {
      if (!is_of_same_call(lead, other)) continue;
      blocks += other.blocks;
      bytes += other.bytes;
      has_twin |= &other != &lead && are_alike(other.bytes, lead.bytes);
    }
    const auto of_same_call = [&](const Trend& other) { return is_of_same_call(lead, other); };
    const bool trains = lead.window().steps() > 0;
    if (lead.is_rebuilt) {
      // Keys and values grow in pairs, and in every layer.
      if (has_twin && !trains) gather(lead, Kind::kKeyValues, of_same_call);
      return;
    }
    const bool keeps_many = blocks >= tuning::kGraphTensors * (times_of(lead) - 1);
    if (!records_graph || (trains && !keeps_many)) {
      if (keeps_many) gather(lead, Kind::kSteady, of_same_call);
      return;
    }
    gather(lead, keeps_many ? Kind::kGraphs : Kind::kSteady, in_step, bytes);
  }

  // Returns false for what is not worth a note.
  bool judge(Leak& leak) const {
    const Trend& lead = leak.lead();
    if (lead.blame->is_connection()) return false;
    leak.times = times_of(lead);
    leak.rate = rate_of(lead, process_.state().now);
    for (const Trend& trend : leak.trends) {
      leak.bytes += trend.bytes;
      leak.stale_bytes += trend.bytes - std::min(trend.bytes, trend.generations.back().bytes);
      const Rate rate = rate_of(trend);
      if (&trend != &lead && are_in_step(lead, trend))
        leak.rate.bytes +=
            rate.unit == leak.rate.unit ? rate.bytes : ratio(trend.bytes, leak.rate.count);
    }
    // Nobody collects graphs on purpose. But a model that is never trained may build none.
    const bool is_in_vain = lead.was_dropped && process_.state().now.step > 0;
    if (leak.kind == Kind::kGraphs && (is_in_vain || leak.ending == Ending::kPreparation)) {
      leak.ending = Ending::kLoopEnded;
    } else if (lead.is_routine) {
      return false;
    }
    const bool ran_out = leak.ending == Ending::kRanOut;
    const bool filled_the_gpu =
        ran_out &&
        ratio(leak.stale_bytes, last_failure_on(ooms_, leak.device())->balance.total()) >=
            tuning::kCauseShare;
    // Hooks that pile up, each with its latest output, grow just as a cache's layers do.
    if (leak.kind == Kind::kKeyValues) {
      add_keeper(leak, code_);
      if (leak.keeper && leak.keeper->kind == Keeper::Kind::kHook) leak.kind = Kind::kSteady;
    }
    if (leak.kind == Kind::kKeyValues && !filled_the_gpu) return false;
    if (lead.is_weights() && are_in_use(lead)) return false;
    if (are_workspaces(lead)) leak.kind = Kind::kWorkspaces;

    const bool is_large = leak.bytes >= tuning::kLeakBytes;
    const bool is_many = leak.times >= tuning::kMany;
    const bool are_copies = !lead.is_rebuilt && (lead.is_weights() ? is_large : !is_many) &&
                            are_stale_copies(leak, filled_the_gpu);
    if (are_copies && lead.totals->memory == Memory::kTensor &&
        (lead.is_weights() || (ran_out ? leak.times == 2 : leak.kind == Kind::kSteady)))
      leak.kind = Kind::kCopies;
    if (leak.ending >= Ending::kPreparation) return is_large && is_many;
    leak.is_certain = (is_many && is_large) || are_copies || (filled_the_gpu && lead.is_rebuilt);
    return leak.is_certain || is_many ||
           (is_large && leak.times > tuning::kLoopTurns && !lead.blame->purpose.follows_weights());
  }

  bool are_stale_copies(const Leak& leak, bool filled_the_gpu) const {
    const Trend& lead = leak.lead();
    const Window window = lead.window();
    const bool ran_out = leak.ending == Ending::kRanOut;
    if (lead.blame->is_on_nccls_thread() || lead.blame->purpose.follows_weights() ||
        (ran_out && !filled_the_gpu))
      return false;
    // A communicator or a plan is large and made on purpose, however little is then done with it.
    const bool are_handles = lead.totals->memory == Memory::kDirect &&
                             !lead.blame->library.empty() && leak.times > tuning::kLoopTurns;
    if (!lead.has_marks && !ran_out && !are_handles &&
        window.calls() < tuning::kCallsOfRealWork * (leak.times - 1))
      return false;
    const std::span whole = std::span(lead.generations).first(leak.times - (ran_out ? 1 : 0));
    const bool are_equal = std::ranges::all_of(
        whole, [&](auto& one) { return are_alike(one.bytes, whole.back().bytes); });
    const bool is_one_stack = std::ranges::all_of(
        lead.generations, [&](auto& one) { return one.totals == whole.back().totals; });
    // One line loads different models for different callers, and computes different splits.
    if (!are_equal &&
        (lead.is_weights() ? !is_one_stack : !ran_out && leak.times <= tuning::kLoopTurns))
      return false;
    if (ran_out) {
      // Two passes before one backward() may both be needed, as in a Siamese network.
      return leak.times > 2 || lead.is_weights() || window.steps() > 0 || lead.follows_failure;
    }
    // The best so far is kept beside the current one on purpose.
    if (leak.times == 2 && lead.has_freed_others) return false;
    const uint64_t later = lead.bytes - lead.generations.front().bytes;
    return ratio(later, lead.bytes) * ratio(leak.bytes, leak.times - 1) >= tuning::kLeakBytes;
  }

  // Each model that began its work before the next was built is called again after that.
  bool are_in_use(const Trend& weights) const {
    const std::vector<Generation>& all = weights.generations;
    for (size_t at = 1; at < all.size(); ++at) {
      bool any = false;
      for (const ledger::Model& model : process_.state().models) {
        if (model.first.model_calls <= all[at - 1].birth.model_calls ||
            model.first.model_calls > all[at].birth.model_calls)
          continue;
        if (model.last.model_calls <= all[at].birth.model_calls) return false;
        any = true;
      }
      if (!any && !joined_a_model(all, at)) return false;
    }
    return true;
  }

  // With no new model to call, a generation is either a copy or more layers. Only layers give each
  // call of the model more tensors to make.
  bool joined_a_model(const std::vector<Generation>& all, size_t at) const {
    const auto tensors_per_call = [&](size_t from) {
      const Window window{all[from].birth,
                          from + 1 < all.size() ? all[from + 1].birth : process_.state().now};
      uint64_t tensors = 0;
      for (const ledger::StackTotals& totals : process_.state().stacks) {
        if (totals.memory == Memory::kTensor &&
            process_.stacks.phase(totals.stack) == Phase::kForward)
          tensors += part_within(totals, window, totals.allocated.blocks);
      }
      return ratio(tensors, window.last.model_calls - window.first.model_calls);
    };
    const double first = tensors_per_call(0);
    return first > 0 && tensors_per_call(at) > first * (1 + tuning::kSizeTolerance);
  }

  static bool are_workspaces(const Trend& trend) {
    const size_t count =
        std::ranges::count_if(trend.generations, is_surely_workspace, &Generation::bytes);
    return trend.totals->memory == Memory::kTensor && !trend.is_rebuilt &&
           count * 2 > trend.generations.size();
  }

  const Process& process_;
  Code& code_;
  std::span<const Oom> ooms_;
  std::vector<Trend> trends_ = trends_of(process_, ooms_);
  std::vector<bool> taken_ = std::vector<bool>(trends_.size());
  std::vector<Leak> leaks_;
};

}  // namespace

std::vector<Leak> leaks_of(const Process& process, Code& code, std::span<const Oom> ooms) {
  return LeakFinder(process, code, ooms).find();
}

}  // namespace vramtrace
