#include "analyzer/analyses/oom.h"

#include <algorithm>

#include "analyzer/analyses/time_spent.h"
#include "analyzer/analyses/tuning.h"

namespace vramtrace {

namespace {

using ledger::Failures;
using Outcome = Oom::Outcome;

bool is_final(const Failures& failures, const ledger::State& state) {
  if (failures.last_recovered) return false;
  if (failures.memory != Memory::kCache) return true;
  // Before 1.13 PyTorch does not say that it gave up, which it does at the second refusal.
  return less_or_zero(failures.count, failures.recovered) >= 2 &&
         std::ranges::none_of(state.failures, [&](const Failures& other) {
           return other.device == failures.device && other.memory != Memory::kCache &&
                  other.last.time_ns >= failures.last.time_ns;
         });
}

// Only this GPU counts: DataParallel's other threads finish their pass before the error is raised.
// A traceback may print the tensors in its frames.
uint64_t allocations_after(const Failures& failures, const Process& process) {
  const ledger::State& state = process.state();
  const Window after{{.call_count = failures.last.call_count + 1}, state.now};
  uint64_t count = 0;
  for (const ledger::StackTotals& totals : state.stacks) {
    if (totals.device == failures.device && totals.memory != Memory::kCache &&
        !process.stacks.calls(totals.stack, Call::kTensorPrinting))
      count += part_within(totals, after, totals.allocated.blocks);
  }
  return count;
}

Outcome outcome_of(const Process& process, const Failures& failures, bool is_latest) {
  const ledger::State& state = process.state();
  const bool succeeded = process.has_succeeded() && process.ending_is_its_own();
  if (is_latest && !succeeded &&
      allocations_after(failures, process) < tuning::kAllocationsOfHandler) {
    return Outcome::kFatal;
  }
  if (process.stacks.calls(failures.stack, Call::kConvolutionTrial) && failures.count > 1)
    return Outcome::kSurvived;
  if (succeeded && process.stacks.calls(failures.stack, Call::kTestRunner))
    return Outcome::kExpected;

  // A failure's stack has native frames, which those of tensors lack, so lines are compared.
  const Blame& blame = process.stacks.blame(failures.stack);
  uint64_t successes = 0;
  bool was_rising = false;
  bool did_more = false;
  for (const Activity& activity : process.activities) {
    const ledger::StackTotals* totals = activity.totals;
    did_more |= activity.computes() && activity.last.time_ns > failures.last.time_ns;
    if (totals == nullptr || activity.device != failures.device ||
        process.stacks.blame(activity.stack).lines != blame.lines)
      continue;
    successes = std::max(successes, activity.count);
    // Each trial of a search is freed before the next, which is larger.
    was_rising |= activity.makes_temporaries() &&
                  totals->history.back().floor * 2 < totals->max_bytes &&
                  totals->history.back().top > totals->history.front().top;
  }
  // A search closes in on its answer, so most of its trials are among its failures.
  const uint64_t times = less_or_zero(failures.count, failures.recovered);
  if (times >= tuning::kMany && successes >= 2 * times &&
      less_or_zero(failures.last.call_count, failures.first.call_count) * 2 >=
          state.now.call_count) {
    return Outcome::kRecurring;
  }
  if (!is_latest || !succeeded || did_more) return Outcome::kSurvived;
  // A request that is part of no loop and no model only asks whether it would fit.
  const bool is_probe =
      successes == 0 && blame.purpose.phase == Phase::kNone && failures.last.model_calls == 0;
  return was_rising || is_probe ? Outcome::kExpected : Outcome::kGaveUp;
}

void count_holders(Oom& oom) {
  const Process& process = *oom.process;
  const trace::Failure& record = process.records->failures[oom.failures->record];
  oom.saw_device = record.device_used_bytes.has_value();
  oom.own_bytes = record.process_bytes.value_or(oom.failures->balance.total());
  // In a container NVML may list this process under another pid, and others not at all.
  if (record.process_bytes || oom.own_bytes == 0) {
    oom.others_by_pid = record.bytes_by_pid;
    oom.others_by_pid.erase(process.identity().pid);
  }
  for (const auto& [pid, bytes] : oom.others_by_pid) oom.other_bytes += bytes;
  const uint64_t unlisted =
      less_or_zero(record.device_used_bytes.value_or(0), oom.own_bytes + oom.other_bytes);
  if (unlisted > driver_reserve(oom.gpu())) oom.other_bytes += unlisted;
  oom.is_owner_unknown =
      !record.process_bytes && oom.own_bytes > 0 && !oom.failures->balance.unattributed;
}

}  // namespace

uint64_t driver_reserve(const Gpu& gpu) {
  return std::min(tuning::kDriverReserveBytes,
                  scaled(gpu.total_bytes, tuning::kDriverReserveShare));
}

std::vector<Oom> ooms_of(const Process& process) {
  std::vector<Oom> ooms;
  for (const Failures& failures : process.state().failures) {
    if (is_final(failures, process.state())) ooms.push_back({&process, &failures});
  }
  std::ranges::stable_sort(ooms, std::greater(),
                           [](auto& oom) { return oom.failures->last.time_ns; });
  std::map<uint16_t, int> seen;
  for (Oom& oom : ooms) {
    oom.outcome = outcome_of(process, *oom.failures, ++seen[oom.device()] == 1);
    count_holders(oom);
  }
  return ooms;
}

}  // namespace vramtrace
