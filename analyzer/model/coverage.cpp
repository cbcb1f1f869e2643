#include "analyzer/model/coverage.h"

#include <fmt/core.h>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/frameworks/pools.h"

namespace vramtrace {

namespace {

// A context that a poll found has no stack, and neither has a cache that grew by itself.
bool has_lost_stacks(const Process& process) {
  const trace::Records& records = *process.records;
  return std::ranges::any_of(process.state().stacks,
                             [&](const ledger::StackTotals& totals) {
                               return totals.memory != Memory::kCache &&
                                      !records.stacks.has(totals.stack);
                             }) ||
         std::ranges::any_of(records.contexts, [&](const trace::Context& context) {
           return !context.discovered && !records.stacks.has(context.stack);
         });
}

bool is_over(const Job& job, const Process& process) {
  return process.records->exit ||
         std::ranges::any_of(job.statuses, [&](const trace::JobStatus& status) {
           const auto found = status.folders.find(process.folder.filename());
           return found != status.folders.end() ? found->second : status.folders.empty();
         });
}

std::string limit_of(const Job& job) {
  std::string pool;
  bool may_be_running = false;
  for (const auto& process : job.processes) {
    const std::string_view owner = framework_with_pool(*process->records, process->state());
    if (!owner.empty()) pool = fmt::format("outside {}'s pool", owner);
    may_be_running |= !is_over(job, *process);
  }
  if (!may_be_running) return pool;
  return pool.empty() ? "so far" : pool + " so far";
}

}  // namespace

Coverage coverage_of(const Job& job) {
  Coverage coverage{.limit = limit_of(job)};
  const auto add = [&](std::vector<std::string>& reasons, const char* reason, auto applies) {
    std::vector<const Process*> some;
    for (const auto& process : job.processes) {
      if (applies(*process)) some.push_back(process.get());
    }
    if (some.empty()) return;
    reasons.push_back(job.processes.size() == 1
                          ? reason
                          : fmt::format("{} ({})", reason, format_processes(some)));
  };
  add(coverage.gaps, "the trace is damaged", [](const Process& one) { return one.damaged; });
  add(coverage.gaps, "recording stopped before the job did",
      [](const Process& one) { return one.records->recording_stopped; });
  add(coverage.gaps, "the CUDA driver was not seen", [](const Process& one) {
    return !one.gpus.empty() && one.records->gpus.empty() && !one.damaged;
  });
  if (job.has_unread_folders)
    coverage.gaps.emplace_back("the trace is damaged, or a folder of it is missing or unreadable");
  if (!job.missing_ranks.empty())
    coverage.gaps.push_back("there is no trace of " + format_numbered("rank", job.missing_ranks));
  if (!job.missing_tasks.empty())
    coverage.gaps.push_back("there is no trace of " +
                            format_numbered("Slurm task", job.missing_tasks));
  add(coverage.lost_lines, "some call stacks were lost", has_lost_stacks);
  add(coverage.lost_lines, "too many blocks were live to follow each",
      [](const Process& one) { return one.state().untracked_blocks > 0; });
  return coverage;
}

}  // namespace vramtrace
