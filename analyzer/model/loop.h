// Finds the steps of a job's loop, with no help from the job.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/model/activity.h"

namespace vramtrace {

// A stretch of a process's run.
struct Window {
  ledger::Moment first;
  ledger::Moment last;

  uint64_t ticks() const { return ledger::less_or_zero(last.clock, first.clock); }
  uint64_t nanoseconds() const { return ledger::less_or_zero(last.time_ns, first.time_ns); }
};

struct Loop {
  // What shows the step, from the most certain.
  enum class Sign {
    kBackward,    // A call of backward().
    kModelCall,   // A call of a torch.nn.Module.
    kLayer,       // Its layers alone. When all run equally often, each counts as a step.
    kRepetition,  // Most of the loop's lines run that often.
  };

  Sign sign = Sign::kRepetition;
  Activity marker;  // Its stack has the same number of events, of its `op`, in each step.
  uint64_t events_per_step = 1;
  uint64_t steps = 0;
  Window window;  // From the first of those events to the last.

  uint64_t step_ns() const { return window.nanoseconds() / (steps - 1); }
  uint64_t step_ticks() const { return window.ticks() / (steps - 1); }
};

// How many of the activity's events lie in the window. Where the ledger has merged its history,
// they are taken to be evenly spread.
uint64_t count_within(const Activity& activity, const Window& window);

class Loops {
 public:
  explicit Loops(const Process& process);

  // The loop that fills the window, with its steps there: five or more.
  std::optional<Loop> within(const Window& window) const;
  // The training loop, or else the loop that makes the most calls.
  std::optional<Loop> main() const;

  // The most times that one model call ran in the window. A reinforcement learner or a sampler
  // makes many such calls for each backward().
  uint64_t model_calls_within(const Window& window) const;

 private:
  std::vector<Loop> candidates(const Window& window) const;
  const Site* model_call_of(const Activity& activity) const;

  const Process& process_;
  std::vector<Activity> recurring_;  // Allocations and waits, but for those that load a model.
  std::vector<Activity> backwards_;
  uint64_t loaded_blocks_ = 0;
};

// The process's main loop.
inline std::optional<Loop> find_loop(const Process& process) { return Loops(process).main(); }

// Whether a library made the call to build, move, copy or load a model or an optimizer's state.
bool is_loading(const Sites& sites);

// Whether the call was made by a layer of a torch.nn.Sequential.
bool is_in_sequence(const Sites& sites);

}  // namespace vramtrace
