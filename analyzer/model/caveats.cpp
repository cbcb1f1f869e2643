#include "analyzer/model/caveats.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/base/strings.h"
#include "analyzer/blame/places.h"

namespace vramtrace {

namespace {

constexpr size_t kMostCaveatLines = 4;

// PyTorch selects a tensor's finite elements in order to print it.
std::vector<uint32_t> stacks_with(const Process& process, Caveat caveat) {
  const auto found = process.records->caveats.find(caveat);
  if (found == process.records->caveats.end()) return {};
  std::vector<uint32_t> stacks = found->second;
  std::erase_if(stacks,
                [&](uint32_t stack) { return process.stacks.calls(stack, Call::kTensorPrinting); });
  return stacks;
}

// "train.py:12 (in sft_trainer.py:90), train.py:31"
std::string caveat_lines(const Process& process, const std::vector<uint32_t>& stacks) {
  std::vector<std::string> lines;
  for (const uint32_t stack : stacks) {
    const Blame& blame = process.stacks.blame(stack);
    if (blame.site == nullptr) continue;
    std::string line = format_place(blame.site);
    if (const Site* inner = blame.package_via()) line += " (in " + format_place(inner) + ")";
    if (std::ranges::find(lines, line) == lines.end()) lines.push_back(std::move(line));
  }
  if (lines.size() > kMostCaveatLines) {
    lines[kMostCaveatLines] = fmt::format("and {} more", lines.size() - kMostCaveatLines);
    lines.resize(kMostCaveatLines + 1);
  }
  return lines.empty() ? "an unknown line" : join(lines, ", ");
}

// A compiled optimizer announces no step, but its state is allocated all the same.
bool has_optimizer_stepped(const Process& process) {
  return process.records->caveats.contains(Caveat::kOptimizerStep) ||
         std::ranges::any_of(process.state().stacks, [&](const ledger::StackTotals& totals) {
           return process.stacks.phase(totals.stack) == Phase::kOptimizer;
         });
}

std::optional<std::string> idle_optimizer_warning(const Process& process,
                                                  const std::vector<uint32_t>& reads) {
  const ledger::State& state = process.state();
  const bool was_training = state.now.step > 0 || (state.awaits_backward && !reads.empty());
  if (!process.records->caveats.contains(Caveat::kOptimizer) || !was_training ||
      process.has_failed() || has_optimizer_stepped(process)) {
    return std::nullopt;
  }
  const std::string warning = "the optimizer never stepped, so its state is missing from the peak";
  if (!reads.empty()) {
    return fmt::format("{}. A value that the simulator made up may have skipped the step: {}",
                       warning, caveat_lines(process, reads));
  }
  std::vector<uint32_t> backward;
  for (const ledger::Calls& calls : state.calls) {
    if (calls.op == Op::kMark && calls.detail == detail_of(Mark::kBackward))
      backward.push_back(calls.stack);
  }
  return fmt::format("{}. The gradients are from {}", warning, caveat_lines(process, backward));
}

}  // namespace

std::vector<std::string> made_up_value_warnings(const Process& process) {
  std::vector<std::string> warnings;
  if (const auto stacks = stacks_with(process, Caveat::kMadeUpSize); !stacks.empty()) {
    warnings.push_back(fmt::format(
        "a tensor's size depends on values that the simulator made up, at {}. It has masks select "
        "everything and most other numbers 0, so a GPU may need less memory or more",
        caveat_lines(process, stacks)));
  }
  if (const auto stacks = stacks_with(process, Caveat::kSizeByData); !stacks.empty()) {
    warnings.push_back(fmt::format(
        "a tensor's size depends on the values in a mask, at {}. Other batches than the simulated "
        "ones may select more",
        caveat_lines(process, stacks)));
  }
  const std::vector<uint32_t> reads = stacks_with(process, Caveat::kMadeUpRead);
  if (const auto steps = stacks_with(process, Caveat::kWeightsIdle);
      !steps.empty() && !process.records->caveats.contains(Caveat::kWeightsTrained)) {
    warnings.push_back(fmt::format(
        "many of the optimizers' weights never had a gradient by the step at {}, so the peak lacks "
        "what training them takes. {}",
        caveat_lines(process, steps),
        reads.empty() ? "Their turn may come later"
                      : "Their turn may come later, or a made-up value may have skipped them: " +
                            caveat_lines(process, reads)));
  }
  if (process.has_failed() && process.state().failures.empty() && !reads.empty()) {
    warnings.push_back(
        "the job may have failed on a value that the simulator made up. It read "
        "such values at " +
        caveat_lines(process, {reads.rbegin(), reads.rend()}));
  }
  if (auto warning = idle_optimizer_warning(process, reads))
    warnings.push_back(std::move(*warning));
  return warnings;
}

std::vector<std::string> saved_tensor_warnings(const Process& process) {
  if (!process.identity().simulated) return {};
  std::vector<uint32_t> stacks = stacks_with(process, Caveat::kSave);
  for (const Activity& activity : process.activities) {
    if (process.stacks.phase(activity.stack) == Phase::kSaving) stacks.push_back(activity.stack);
  }
  if (stacks.empty()) return {};
  return {
      fmt::format("the job saved tensors at {}. Simulated GPUs compute nothing, so what it saved "
                  "is garbage: do "
                  "not resume from it. `vramtrace fit` keeps a job's files unchanged",
                  caveat_lines(process, stacks))};
}

}  // namespace vramtrace
