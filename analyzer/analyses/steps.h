// The steps of a process. The ledger counts them from marks (proto/ledger/turns.h), and every
// Moment has those counts. With no marks there are no steps.
#pragma once

#include <algorithm>
#include <optional>

#include "analyzer/model/process.h"

namespace vramtrace {

// A stretch of a process's run.
struct Window {
  ledger::Moment first;
  ledger::Moment last;

  uint64_t calls() const { return less_or_zero(last.call_count, first.call_count); }
  uint64_t nanoseconds() const { return less_or_zero(last.time_ns, first.time_ns); }
  uint64_t middle() const { return first.call_count + calls() / 2; }
  // Of those that began in it.
  uint64_t steps() const { return less_or_zero(last.step, first.step); }
  uint64_t passes() const { return less_or_zero(last.pass, first.pass); }
  // A reinforcement learner or a sampler makes many passes in each step.
  uint64_t turns() const { return std::max(steps(), passes()); }
  // No model was at work, in it or in the line's stack, so what repeats is no model's layers.
  bool is_outside_models(const Blame& line) const {
    return line.purpose.phase == Phase::kNone && first.model_calls == last.model_calls;
  }
};

// The turns that a window touches: its steps, or else its passes. 0 without marks.
uint64_t steps_in(const Process& process, const Window& window);
// Likewise, but its passes wherever they are more.
uint64_t turns_in(const Process& process, const Window& window);
// Not a short phase before or after the real work.
bool is_much_of_the_run(const Process& process, const Window& window);

struct Loop {
  uint32_t stack = 0;  // Of the line that begins each step.
  uint64_t steps = 0;
  uint64_t step_ns = 0;
  bool trains = false;  // Its steps are Moment::step, and not Moment::pass.
};

// The training loop with the most steps, or else the loop that calls a model most often. Nothing
// unless its count is exact.
std::optional<Loop> main_loop_of(const Process& process);

// Until a job first marks a step, the ledger counts its calls of backward(). They are all of
// step 1.
uint32_t steps_before_marks(const ledger::State& state);

// Where in its work a process made a request.
struct Stage {
  std::optional<uint64_t> step;  // From 1.
  Phase phase = Phase::kNone;
  std::string scope;  // The innermost.
};

Stage stage_of(const Process& process, const ledger::Request& request,
               const ledger::Moment& moment);
// "in step 3, forward", "while loading", "in scope "eval"", or nothing.
std::string format_stage(const Stage& stage);

// Whether the process got through one step, or without any marks, into a loop.
bool has_done_a_step(const Process& process);

}  // namespace vramtrace
