#include "analyzer/analyses/steps.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "analyzer/analyses/tuning.h"

namespace vramtrace {

namespace {

// A window begins inside its first turn. Under the size cap, a trace of format 1 has turns only in
// the events that remain.
uint64_t whole(const Process& process, const Window& window, uint64_t turns) {
  if (turns == 0) return 0;
  if (process.format_version > 1 || window.first.call_count >= process.resumed_at_call)
    return turns + 1;
  const uint64_t seen = less_or_zero(window.last.call_count, process.resumed_at_call);
  return to_count(std::round(static_cast<double>(turns + 1) * ratio(window.calls(), seen)));
}

}  // namespace

uint64_t steps_in(const Process& process, const Window& window) {
  return whole(process, window, window.steps() > 0 ? window.steps() : window.passes());
}

uint64_t turns_in(const Process& process, const Window& window) {
  return whole(process, window, window.turns());
}

bool is_much_of_the_run(const Process& process, const Window& window) {
  return ratio(window.calls(), process.state().now.call_count) >= tuning::kLargeShare;
}

std::optional<Loop> main_loop_of(const Process& process) {
  const ledger::Calls* main = nullptr;
  const auto rank = [](const ledger::Calls& marks) {
    const auto mark = static_cast<Mark>(marks.detail);
    return std::tuple(mark == Mark::kStep,
                      mark == Mark::kBackward && marks.amount >= tuning::kLoopTurns, marks.amount,
                      mark == Mark::kBackward);
  };
  for (const ledger::Calls& marks : process.state().calls) {
    if (marks.op != Op::kMark || marks.count < 2) continue;
    if (main == nullptr || rank(marks) > rank(*main)) main = &marks;
  }
  const bool is_inferred = process.format_version == 1;
  if (main == nullptr ||
      (is_inferred && (main->detail != detail_of(Mark::kBackward) || process.dropped_events > 0))) {
    return std::nullopt;
  }
  return Loop{main->stack, main->amount,
              Window{main->first, main->last}.nanoseconds() / (main->count - 1),
              main->detail != detail_of(Mark::kModelCall)};
}

uint32_t steps_before_marks(const ledger::State& state) {
  uint64_t marks = 0;
  for (const ledger::Calls& calls : state.calls) {
    if (calls.op == Op::kMark && calls.detail == detail_of(Mark::kStep)) marks += calls.amount;
  }
  return less_or_zero(state.now.step, marks);
}

Stage stage_of(const Process& process, const ledger::Request& request,
               const ledger::Moment& moment) {
  if (request.stack == 0) return {};
  const bool has_gradients = (request.flags & kNoGradients) == 0;
  Stage stage = {.phase = process.stacks.phase(request.stack),
                 .scope = process.records->strings[request.scope]};
  // Between a model's call and backward(), a job computes its loss.
  if (stage.phase == Phase::kNone && request.awaits_backward && has_gradients)
    stage.phase = Phase::kForward;
  // The ledger begins a step at its backward(), and a job says that it has done one at its end.
  const bool trains = stage.phase == Phase::kForward && request.awaits_backward;
  const bool has_optimizer = std::ranges::any_of(
      process.records->censuses, [](const Census& census) { return !census.optimizers.empty(); });
  const bool will_train = process.state().now.step > 0 || (trains && has_optimizer);
  const uint64_t step = process.state().job_marks_steps
                            ? less_or_zero(moment.step, steps_before_marks(process.state())) + 1
                        : moment.step > 0 ? moment.step + (trains ? 1 : 0)
                        : will_train      ? std::min(moment.pass, 1U)
                                          : moment.pass;
  if (step > 0 && stage.phase != Phase::kLoading) stage.step = step;
  return stage;
}

std::string format_stage(const Stage& stage) {
  if (!stage.scope.empty()) {
    const std::string rest = format_stage({stage.step, stage.phase});
    return fmt::format("{}{}in scope \"{}\"", rest, rest.empty() ? "" : ", ", stage.scope);
  }
  const char* phase = name_of(stage.phase);
  if (stage.step)
    return fmt::format("in step {}{}{}", *stage.step, phase != nullptr ? ", " : "",
                       phase != nullptr ? phase : "");
  if (phase == nullptr) return {};
  const bool is_verb = stage.phase == Phase::kLoading || stage.phase == Phase::kSaving;
  return fmt::format("{} {}", is_verb ? "while" : "in", phase);
}

bool has_done_a_step(const Process& process) {
  const ledger::State& state = process.state();
  if (state.finished_steps > 0 || state.now.pass > 1) return true;
  if (process.format_version == 1 && state.now.step > 0) return true;
  // One call of a model runs each layer's line many times, and loading a model each tensor's.
  if (process.format_version > 1 && state.now.pass > 0) return false;
  return process.has_activity([&](const Activity& activity) {
    return activity.is_work() && activity.count >= tuning::kLoopTurns &&
           process.stacks.phase(activity.stack) != Phase::kLoading;
  }) || std::ranges::any_of(state.stacks, [&](const ledger::StackTotals& totals) {
           return less_or_zero(totals.allocated.blocks, process.ledger.at_end(totals).blocks) >=
                      tuning::kLoopTurns &&
                  process.stacks.phase(totals.stack) == Phase::kNone;
         });
}

}  // namespace vramtrace
