#include "analyzer/analyses/trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "analyzer/analyses/oom.h"
#include "analyzer/analyses/steps.h"
#include "analyzer/blame/places.h"
#include "analyzer/model/caveats.h"

namespace vramtrace {

namespace {

// The first step builds the optimizer's state, and the second holds it beside the activations.
constexpr uint32_t kStepsToSettle = 2;

class LevelReader : public trace::Observer {
 public:
  size_t look_ahead(std::span<const Event> events, const Ledger& /*ledger*/) override {
    return events.size();
  }
  void take(const Event& event, const Ledger& ledger) override {
    if (event.op != Op::kAlloc || event.memory() == Memory::kCache) return;
    const ledger::Balance& now = ledger.state().devices[event.device].now;
    uint64_t& level = by_stack[{event.stack, event.device}];
    level = std::max(level, now.total() - now.idle());
  }
  void restore(const Ledger& /*before*/, const Ledger& /*restored*/) override {}

  std::map<std::pair<uint32_t, uint16_t>, uint64_t> by_stack;
};

// The ids of stacks differ between trials, and their lines do not.
void read_levels(Trial& trial, const Process& process) {
  LevelReader reader;
  process.replay(reader);
  for (const auto& [key, bytes] : reader.by_stack) {
    const auto [stack, ordinal] = key;
    const auto [inner, own] = process.stacks.blame(stack).lines;
    uint64_t& level =
        trial.levels[fmt::format("{} {} {} {}", process.gpu(ordinal).index, format_place(inner),
                                 format_place(own), process.stacks.autograd_node(stack))];
    level = std::max(level, bytes);
  }
}

void measure_trial(Trial& trial) {
  std::map<uint32_t, std::pair<uint64_t, uint64_t>> peak_and_least;
  for (const auto& process : trial.job->processes) {
    for (const GpuUse& use : process->gpus) {
      auto& [peak, least] = peak_and_least[use.gpu.index];
      trial.peak_bytes = std::max(trial.peak_bytes, peak += use.highest.bytes);
      least += use.peak.total_bytes() - use.peak.cached_bytes;
      trial.least_bytes = std::max(trial.least_bytes, least);
    }
    trial.has_emptied_cache |=
        std::ranges::any_of(process->state().failures, &ledger::Failures::recovered);
    for (const ledger::StackTotals& totals : process->state().stacks) {
      if (totals.memory != Memory::kCache) trial.allocated_bytes += totals.allocated.bytes;
    }
  }
}

}  // namespace

// A job may catch its own failure and exit with 0, so the trace decides.
void judge_trial(Trial& trial) {
  measure_trial(trial);
  const auto& processes = trial.job->processes;
  for (const auto& process : processes) {
    for (const Oom& oom : ooms_of(*process)) {
      if (oom.is_host()) continue;
      trial.verdict = Trial::Verdict::kRanOut;
      trial.peak_bytes =
          std::max(trial.peak_bytes, oom.own_bytes + oom.other_bytes + oom.failures->request);
      trial.wasted_bytes = std::max(trial.wasted_bytes, oom.failures->balance.idle());
    }
  }
  if (trial.verdict == Trial::Verdict::kRanOut || trial.status.value_or(0) != 0) return;
  // What a recorder did not see may have run out.
  if (const Job& job = *trial.job;
      job.has_unread_folders || std::ranges::any_of(processes, &Process::is_cut_short)) {
    return;
  }
  const bool has_worked = trial.progress.steps > 0 || std::ranges::any_of(processes, [](auto& one) {
                            return has_done_a_step(*one) || one->state().now.pass > 0;
                          });
  trial.verdict = has_worked ? Trial::Verdict::kFits : Trial::Verdict::kNoStep;
  for (const auto& process : processes) read_levels(trial, *process);
}

bool is_convolutional_inference(const Trial& trial) {
  return std::ranges::any_of(trial.job->processes, [](auto& process) {
    return process->records->caveats.contains(Caveat::kConvolution) &&
           std::ranges::none_of(process->state().calls, [](const ledger::Calls& calls) {
             return calls.op == Op::kMark && calls.detail == detail_of(Mark::kBackward);
           });
  });
}

std::vector<std::string> doubts_about(const Trial& trial) {
  std::vector<std::string> doubts;
  const auto add = [&](std::string doubt) {
    if (std::ranges::find(doubts, doubt) == doubts.end()) doubts.push_back(std::move(doubt));
  };
  if (is_convolutional_inference(trial)) {
    add("this answer is doubtful, because the job is inference with convolutions. On a GPU, cuDNN "
        "takes a workspace that the simulator cannot know. In published benchmarks of such jobs, "
        "batches failed that the simulator put at 58 to 95% of the GPU");
  }
  for (const auto& process : trial.job->processes) {
    for (const std::string& warning : made_up_value_warnings(*process)) add(warning);
    for (const std::string& warning : process->warnings) {
      if (warning != kNoEndWarning) add(warning);
    }
  }
  if (!trial.fits()) return doubts;
  const trial::Progress& progress = trial.progress;
  if (progress.state == trial::Progress::State::kGaveUp) {
    add("the trial was stopped before it had made its steps, after very many calls of its model");
  } else if (!trial.status && progress.steps == 0) {
    add("the job marked no step, so it was stopped in a loop whose peak had stayed level. If that "
        "loop only prepares for the real work, the answer is wrong");
  } else if (!trial.status && progress.backward_passes == 0 && progress.last_growing_step == 0) {
    add(fmt::format(
        "the job was stopped after {} calls of its models, with no training. If it goes "
        "on to train or to decode, raise --steps",
        progress.steps));
  } else if (!trial.status && progress.last_growing_step > kStepsToSettle &&
             progress.last_growing_step * 2 > progress.steps) {
    add(
        fmt::format("the peak was still rising at step {} of {}, as it does with a leak or with "
                    "inputs of varying length. Try a larger --steps",
                    progress.last_growing_step, progress.steps));
  } else if (!trial.status && progress.steps < kStepsToSettle && progress.backward_passes > 0) {
    add("training usually has its peak in the second step, which was not run");
  }
  return doubts;
}

}  // namespace vramtrace
