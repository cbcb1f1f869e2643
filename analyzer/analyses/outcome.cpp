#include "analyzer/analyses/outcome.h"

#include <algorithm>
#include <vector>

#include "analyzer/analyses/steps.h"

namespace vramtrace {

namespace {

// A process with a context writes a sample at least this often, so it died within this of its last.
constexpr uint64_t kSamplePeriodNs = 200'000'000;
// A scheduler signals all of a job's processes within this.
constexpr uint64_t kSweepNs = 2'000'000'000;

// A process that exits fails as its clean-up begins, which may take longer than another's whole
// end.
uint64_t failed_by_unix_ns(const Process& process) {
  const ledger::State& state = process.state();
  return process.identity().start_unix_ns + (process.records->exit
                                                 ? state.shutdown_ns.value_or(process.duration_ns())
                                                 : state.now.time_ns + kSamplePeriodNs);
}

}  // namespace

std::optional<JobFailure> failure_of(const Job& job) {
  // When one task fails, its launcher kills the others.
  const auto command = std::ranges::min_element(job.statuses, {}, [](const trace::JobStatus& one) {
    return std::pair(one.status == 0, one.ended_unix_ns);
  });
  const bool command_failed = command != job.statuses.end() && command->status != 0;
  // A job may well outlive the failure of a child.
  if (!command_failed && !job.statuses.empty()) return std::nullopt;

  const uint64_t stopped = command_failed ? command->stopped_unix_ns : 0;
  std::vector<const Process*> failed;
  for (const auto& process : job.processes) {
    if (!process->ending_is_its_own()) continue;
    // No rank is to blame for a cancellation or a time limit.
    if (stopped != 0 && failed_by_unix_ns(*process) + kSweepNs > stopped) continue;
    const auto& exit = process->records->exit;
    const bool was_killed = command_failed && !process->is_cut_short() && !process->gpus.empty();
    if (exit ? exit->status != 0 : was_killed) failed.push_back(process.get());
  }
  // A launcher that only counted the GPUs fails because its workers did.
  std::ranges::stable_sort(failed, {}, [](const Process* process) {
    return std::pair(process->gpus.empty(), failed_by_unix_ns(*process));
  });
  JobFailure failure{.first = failed.empty() ? nullptr : failed.front()};
  if (failed.size() > 1 && !failed[0]->records->exit && !failed[1]->records->exit) {
    failure.is_surely_first =
        failed_by_unix_ns(*failed[0]) + kSamplePeriodNs < failed_by_unix_ns(*failed[1]);
  }
  if (failure.first != nullptr && failure.first->records->exit) {
    failure.status = failure.first->records->exit->status;
  } else if (command_failed) {
    failure.status = command->status;
    failure.signal = command->signal;
  } else {
    return std::nullopt;
  }
  failure.is_before_first_step = std::ranges::none_of(job.processes, [](auto& process) {
    return process->is_cut_short() || has_done_a_step(*process);
  });
  return failure;
}

}  // namespace vramtrace
