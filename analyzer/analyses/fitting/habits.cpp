#include "analyzer/analyses/fitting/habits.h"

#include <algorithm>
#include <map>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/analyses/user_source.h"
#include "analyzer/base/strings.h"
#include "analyzer/frameworks/statements.h"

namespace vramtrace {

namespace {

using ledger::StackTotals;

class HabitFinder {
 public:
  HabitFinder(const Oom& oom, const Holdings& holdings, Code& code)
      : oom_(oom), holdings_(holdings), code_(code) {
    for (const Held& held : holdings.live()) {
      if (held.use != Use::kActivations) continue;
      activations_[held.totals] += held.bytes;
      began_ = std::min(began_, held.birth.call_count);
      found_.has_graph |= held.blame->purpose.role == Role::kActivations && held.has_gradients();
    }
    add_request();
  }

  Habits find() {
    const Phase phase = holdings_.stage.phase;
    found_.has_graph =
        phase == Phase::kBackward || phase == Phase::kOptimizer ||
        (phase == Phase::kForward && (found_.has_graph || holdings_.request().has_gradients() ||
                                      stacks_.calls(failures_.stack, Call::kCustomFunction)));
    find_optimizers();
    compare_sizes();
    found_.has_no_backward = found_.has_graph && phase == Phase::kForward && lacks_backward();
    found_.others_have_no_gradients =
        thread_of(failures_.stack) != 0 &&
        std::ranges::any_of(process_.state().stacks, [&](const StackTotals& totals) {
          return (totals.flags & kNoGradients) != 0 &&
                 stacks_.phase(totals.stack) == Phase::kForward &&
                 thread_of(totals.stack) != thread_of(failures_.stack);
        });
    return found_;
  }

 private:
  void find_optimizers() {
    if (census_ != nullptr) found_.optimizers = census_->optimizers;
    if (!found_.optimizers.empty()) return;
    for (const Site* site : stacks_.sites(failures_.stack)) {
      const bool uses_foreach = is_call(*site, Call::kOptimizerOnAllTensors);
      if (uses_foreach || is_call(*site, Call::kOptimizerSetUp))
        found_.optimizers.push_back({std::string(file_name(site->file)), uses_foreach});
    }
  }

  // A failure's stack has native frames, which those of tensors lack.
  void add_request() {
    const trace::Records& records = *process_.records;
    const auto place_of = [&](uint32_t id) {
      const trace::Stack& stack = records.stacks[id];
      return std::tuple(stack.python, stack.backward, stack.autograd_node, stack.operator_name);
    };
    const auto same = std::ranges::find_if(process_.state().stacks, [&](const StackTotals& totals) {
      return totals.device == oom_.device() && totals.memory == Memory::kTensor &&
             place_of(totals.stack) == place_of(failures_.stack);
    });
    if (same == process_.state().stacks.end()) return;
    found_.has_fitted = same->first.pass < now_.pass || same->first.step + 1 < now_.step;
    if (holdings_.request().use == Use::kActivations) activations_[&*same] += failures_.request;
  }

  // A stack's history has the most that it held in each stretch of the run.
  void compare_sizes() {
    uint64_t now = 0;
    uint64_t usual = 0;
    uint64_t largest = 0;
    for (const auto& [totals, bytes] : activations_) {
      std::vector<uint64_t> tops;
      for (const ledger::Span& span : totals->history) {
        if (span.last.call_count < began_) tops.push_back(span.top);
      }
      if (tops.empty()) continue;
      std::ranges::sort(tops);
      now += bytes;
      usual += tops[tops.size() * 3 / 4];
      largest += tops.back();
      turns_ = std::max<uint64_t>(turns_, Window{totals->first, now_}.turns());
    }
    found_.times_largest = ratio(now, largest);
    if (turns_ >= tuning::kLoopTurns) found_.times_usual = ratio(now, usual);
  }

  uint32_t thread_of(uint32_t stack) const { return process_.records->stacks[stack].thread_origin; }

  // Whether this thread has taken gradients since then. autograd.grad() has no mark, so this goes
  // by what autograd allocated.
  bool has_backward_since(uint64_t call_count) const {
    return std::ranges::any_of(process_.state().stacks, [&](const StackTotals& totals) {
      const uint32_t caller = process_.records->stacks[totals.stack].backward;
      return caller != 0 && totals.last().call_count > call_count &&
             thread_of(caller) == thread_of(failures_.stack);
    });
  }

  bool lacks_backward() const {
    if (stacks_.calls(failures_.stack, Call::kTrainingLoop)) return false;
    uint64_t first_call = began_;
    for (const auto& [totals, bytes] : activations_) {
      if (stacks_.phase(totals->stack) == Phase::kForward)
        first_call = std::min(first_call, totals->first.call_count);
    }
    if (has_backward_since(first_call)) return false;
    // Earlier calls from here built their graphs, and dropped them unused.
    if (found_.has_fitted && first_call < began_) return true;
    // A first evaluation after training.
    if (has_backward_since(0)) return (failures_.details.flags & kEvaluation) != 0;
    // The job's first work. Only a job that shows no sign of training is taken not to train.
    const Site* line = stacks_.site(failures_.stack);
    return census_ != nullptr && census_->optimizers.empty() && UserSource::is_users(line) &&
           !line->source.empty() && !line->is_in_cell &&
           UserSource(process_, code_).lines_that(takes_gradients).empty();
  }

  const Oom& oom_;
  const Holdings& holdings_;
  Code& code_;
  const Process& process_ = *oom_.process;
  const Stacks& stacks_ = process_.stacks;
  const ledger::Failures& failures_ = *oom_.failures;
  const ledger::Moment& now_ = failures_.last;
  const Census* census_ = census_at(process_, failures_);
  std::map<const StackTotals*, uint64_t> activations_;
  uint64_t began_ = now_.call_count;  // When the oldest of them was made.
  uint64_t turns_ = 0;
  Habits found_;
};

}  // namespace

Habits habits_at(const Oom& oom, const Holdings& holdings, Code& code) {
  return HabitFinder(oom, holdings, code).find();
}

}  // namespace vramtrace
