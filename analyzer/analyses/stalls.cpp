#include "analyzer/analyses/stalls.h"

#include <algorithm>
#include <map>

#include "analyzer/analyses/time_spent.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

using ledger::Calls;

bool is_main_work(const Process& process, const Window& window, uint32_t stack) {
  const Phase phase = process.stacks.phase(stack);
  return is_much_of_the_run(process, window) && phase != Phase::kLoading && phase != Phase::kSaving;
}

// The stages of a pipeline take turns, so the process is idle only when all its GPUs are.
std::optional<double> utilisation_of(const Process& process, const Window& window) {
  std::optional<double> sum;
  for (const GpuUse& use : process.gpus) {
    if (work_calls_of(process.device(use.gpu.ordinal)) < tuning::kOften) continue;
    if (const auto busy = utilisation_within(process, use.gpu.ordinal, window))
      sum = sum.value_or(0) + *busy;
  }
  return sum;
}

// A line that loads a module after each gap was compiling it, which is done once.
uint64_t modules_loaded_by(const Process& process, uint32_t stack) {
  uint64_t count = 0;
  for (const Calls& calls : process.state().calls) {
    if (calls.op == Op::kHandlesRise && calls.detail == detail_of(Handle::kModule) &&
        process.stacks.blame(calls.stack).api.starts_with("cuModuleLoad") &&
        process.stacks.site(calls.stack) == process.stacks.site(stack))
      count += calls.count;
  }
  return count;
}

// Tensors that were made beforehand, of which each gets a wait in each pass.
const ledger::StackTotals* list_gone_through(const Process& process, const Calls& waits) {
  if (work_calls_of(process.device(waits.device)) > waits.count * tuning::kOften) return nullptr;
  for (const ledger::StackTotals& totals : process.state().stacks) {
    const uint64_t blocks = totals.allocated.blocks;
    if (totals.memory == Memory::kTensor && blocks >= tuning::kMany &&
        totals.max_bytes == totals.allocated.bytes &&
        totals.last().call_count < waits.first.call_count && waits.count % blocks == 0 &&
        waits.count / blocks > tuning::kLoopTurns) {
      return &totals;
    }
  }
  return nullptr;
}

}  // namespace

// Only the GPU with the most work is judged: the others may well wait for it.
std::vector<Gaps> gaps_of(const Process& process) {
  if (process.gpus.empty()) return {};
  const auto work_on = [&](const GpuUse& use) {
    return work_calls_of(process.device(use.gpu.ordinal));
  };
  const GpuUse& home = *std::ranges::max_element(process.gpus, {}, work_on);
  std::map<uint32_t, Gaps> by_stack;
  uint64_t all_ns = 0;
  for (const Calls& calls : process.state().calls) {
    if (calls.op != Op::kGap || calls.device != home.gpu.ordinal || calls.long_count < 2) continue;
    // Calls are in the order of their first events.
    Gaps& gaps =
        by_stack.try_emplace(calls.stack, Gaps{&calls, {calls.first, calls.last}}).first->second;
    if (calls.long_duration_us > gaps.heaviest->long_duration_us) gaps.heaviest = &calls;
    if (calls.last.time_ns > gaps.window.last.time_ns) gaps.window.last = calls.last;
    const uint64_t own_ns = less_or_zero(calls.long_duration_us, calls.amount) * 1000;
    gaps.count += calls.long_count;
    gaps.nanoseconds += own_ns;
    all_ns += own_ns;
  }
  std::vector<Gaps> stalls;
  for (auto& [stack, gaps] : by_stack) {
    const Window& window = gaps.window;
    if (gaps.count < tuning::kOften || !is_main_work(process, window, stack) ||
        2 * modules_loaded_by(process, stack) >= gaps.count)
      continue;
    // The first gap ends as the window begins. And while the job launches nothing, the GPU may
    // still be working through its queue.
    const uint64_t each_ns = gaps.nanoseconds / gaps.count;
    const std::optional<double> busy = utilisation_of(process, window);
    gaps.idle_share =
        std::min(ratio(gaps.nanoseconds - each_ns, window.nanoseconds()), 1 - busy.value_or(0));
    if (gaps.idle_share < tuning::kIdleShare) continue;
    gaps.steps = steps_in(process, window);
    // A descheduled process leaves gaps too, but at whichever line it was, and in some steps only.
    const uint64_t turns =
        gaps.steps > 0 ? gaps.steps : work_on(home) / tuning::kCallsOfRealWork + 1;
    gaps.is_in_every_step = ratio(gaps.count, turns) >= tuning::kEveryStepShare;
    const bool is_periodic = gaps.count * tuning::kStepsPerGap >= turns &&
                             gaps.nanoseconds * 2 > all_ns &&
                             each_ns >= tuning::kBeyondSchedulingNs;
    gaps.is_certain = busy && (gaps.is_in_every_step || is_periodic);
    stalls.push_back(gaps);
  }
  return stalls;
}

std::vector<Waits> waits_of(const Process& process) {
  std::vector<Waits> stalls;
  for (const Calls& calls : process.state().calls) {
    const Window window{calls.first, calls.last};
    if (calls.op != Op::kWait || calls.count < tuning::kMany * tuning::kMany ||
        !is_main_work(process, window, calls.stack) ||
        is_deliberate_wait(process.stacks.sites(calls.stack))) {
      continue;
    }
    // An agent must read its action after each pass, so passes count as steps.
    Waits waits{&calls, turns_in(process, window)};
    // A graph's replay stands for the calls that were captured, and makes none.
    if (waits.steps > 0)
      waits.steps = std::max(waits.steps, process.device(calls.device).calls_of(Work::kGraph));
    if (waits.steps == 0) waits.list = list_gone_through(process, calls);
    if (waits.list != nullptr) waits.steps = calls.count / waits.list->allocated.blocks;
    // Copying the weights also waits for each parameter, and then not again for many steps.
    const bool is_habit =
        waits.list != nullptr || calls.turns * tuning::kStepsPerHabit >= window.turns();
    // A long wait is the GPU working through its queue, which loses nothing.
    const uint64_t cost_ns = less_or_zero(calls.duration_us, calls.long_duration_us) * 1000 +
                             calls.count * tuning::kRefillNs;
    if (waits.steps >= tuning::kLoopTurns && is_habit &&
        calls.count >= tuning::kMany * waits.steps &&
        ratio(cost_ns, window.nanoseconds() + 1) >= tuning::kWaitCostShare) {
      stalls.push_back(waits);
    }
  }
  return stalls;
}

}  // namespace vramtrace
