#include "analyzer/model/ranks.h"

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/frameworks/ray.h"

namespace vramtrace {

namespace {

bool runs_kernels(const Process& process) {
  return std::ranges::any_of(process.gpus, [&](const GpuUse& use) {
    return workload_of(process.state(), use.gpu.ordinal).kernels > 0;
  });
}

// A worker's own children, such as its loaders, are not other workers.
bool has_workers_side_by_side(const std::vector<Process*>& task) {
  std::set<uint32_t> working;
  for (const Process* process : task) {
    if (runs_kernels(*process)) working.insert(process->identity().pid);
  }
  std::multimap<uint64_t, uint64_t> lives;
  for (const Process* process : task) {
    const Identity& identity = process->identity();
    if (working.contains(identity.pid) && !working.contains(identity.parent_pid))
      lives.emplace(identity.start_unix_ns, identity.start_unix_ns + process->duration_ns());
  }
  const auto overlap = [](const auto& one, const auto& next) { return next.first < one.second; };
  return std::ranges::adjacent_find(lives, overlap) != lives.end();
}

bool is_launcher_task(const std::vector<Process*>& task) {
  const auto is_launched = [](const Process* process) {
    return process->rank != process->slurm_task() || is_ray_worker(process->identity().command);
  };
  return std::ranges::any_of(task, is_launched) ||
         (task.size() > 1 && has_workers_side_by_side(task));
}

}  // namespace

void drop_ranks_of_launchers(const std::vector<std::unique_ptr<Process>>& processes) {
  std::map<std::tuple<std::string, std::string, uint32_t>, std::vector<Process*>> tasks;
  for (const auto& process : processes) {
    if (const auto task = process->slurm_task())
      tasks[{process->identity().run_id, process->host(), *task}].push_back(process.get());
  }
  const bool has_later_task =
      std::ranges::any_of(tasks, [](const auto& task) { return std::get<2>(task.first) > 0; });
  for (const auto& [name, task] : tasks) {
    // A batch script is task 0 too, of no step.
    const bool is_script = !has_later_task && !task.front()->records->fact("env:SLURM_STEP_ID");
    if (!is_script && !is_launcher_task(task)) continue;
    for (Process* process : task) process->forget_slurms_rank();
  }
}

void name_hosts_if_several(const std::vector<std::unique_ptr<Process>>& processes) {
  const bool are_several = std::ranges::any_of(
      processes, [&](const auto& process) { return process->host() != processes[0]->host(); });
  for (const auto& process : processes) process->is_named_with_host = are_several;
}

}  // namespace vramtrace
