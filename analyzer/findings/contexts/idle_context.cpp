// idle-context: a process with a context and no work anywhere.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/placement.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/contexts/advice.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

using ledger::less_or_zero;

using Workers = std::vector<const Placement*>;  // The homes of one host's working processes.

struct Idler {
  const Placement* placement = nullptr;
  uint64_t held_ns = 0;
  double overlap = 0;  // The largest share of a worker's calls that were made meanwhile.
  const char* doubt = nullptr;
};

// The share of a worker's calls that are known to lie between two times.
double share_between(const Placement& worker, uint64_t from_unix_ns, uint64_t to_unix_ns) {
  const ledger::State& state = worker.process->state();
  const uint64_t start = worker.process->identity().start_unix_ns;
  const auto& points = state.devices[worker.use->gpu.ordinal].timeline.points;
  const auto after = [&](uint64_t unix_ns) {
    return std::ranges::upper_bound(points, less_or_zero(unix_ns, start), {},
                                    &ledger::Point::time_ns);
  };
  const auto first = after(from_unix_ns);
  const auto end = after(to_unix_ns);
  if (first >= end) return 0;
  const uint64_t last =
      to_unix_ns >= start + state.now.time_ns ? state.now.call_count : end[-1].call_count;
  return static_cast<double>(less_or_zero(last, first->call_count)) /
         static_cast<double>(state.now.call_count + 1);
}

const char* doubt_about(const Process& process, const Workers& workers) {
  if (!process.records->sharings.empty()) return "It shares GPU memory, which needs a context.";
  const auto& exit = process.records->exit;
  if (exit && exit->status == 0) return nullptr;
  // Loaders are often killed at the end. They inherit the rank of the process that they serve.
  const bool serves_a_worker = std::ranges::any_of(
      workers, [&](const Placement* worker) { return worker->process->rank == process.rank; });
  if (!exit && (serves_a_worker || (!process.rank && !workers.empty()))) return nullptr;
  return "It did not run to its end, so its work may have been still to come.";
}

Idler judge_idler(const Placement& placement, const Workers& workers) {
  const Process& process = *placement.process;
  const ledger::Device& device = process.state().devices[placement.use->gpu.ordinal];
  const uint64_t opened = context_of(*placement.use).time_ns;
  const uint64_t closed =
      device.open_contexts == 0 ? device.last_context_close.time_ns : process.duration_ns();
  Idler idler{&placement, less_or_zero(closed, opened), 0, doubt_about(process, workers)};
  const uint64_t start = process.identity().start_unix_ns;
  for (const Placement* worker : workers) {
    idler.overlap = std::max(idler.overlap, share_between(*worker, start + opened, start + closed));
  }
  return idler;
}

std::string fix_for(const Process& process, const trace::Context& context) {
  const Blame& blame = process.stacks.blame(context.stack);
  const Sites stack = process.stacks.sites(context.stack);
  if (process.pinned_peak.direct_bytes > 0) {
    return "pinning memory needs a context, so pin it in the process that copies it to the GPU "
           "(DataLoader does so with pin_memory=True)";
  }
  if (passes_through(stack, Call::kFreeMemoryQuery) || blame.api == "cudaMemGetInfo") {
    return "ask NVML (nvmlDeviceGetMemoryInfo, or nvidia-smi) for free memory: it needs no context";
  }
  if (blame.basis == Blame::Basis::kLibraryLine || blame.package_via() != nullptr) {
    return "the call is inside a library. Reach it only in the processes that use a GPU, or start "
           "this one with CUDA_VISIBLE_DEVICES set to nothing";
  }
  if (!process.stacks.imports(context.stack).empty() ||
      passes_through(stack, Call::kImportOfMain)) {
    return "this line runs on import, in every process. Move it into a function that only the "
           "processes with GPU work call, or under if __name__ == \"__main__\"";
  }
  return "make this call only in the processes that use a GPU";
}

Finding describe(const Job& job, std::vector<Idler> idlers) {
  const auto is_doubtful = [](const Idler& idler) { return idler.doubt != nullptr; };
  if (!std::ranges::all_of(idlers, is_doubtful)) std::erase_if(idlers, is_doubtful);
  const Idler& first = idlers.front();
  const Process& process = *first.placement->process;
  const trace::Context context = context_of(*first.placement->use);
  Finding finding;
  finding.blame_stack(process, context.stack);
  std::vector<trace::Context> contexts;
  double overlap = 0;  // A loader's workers start anew for each epoch, so their shares add up.
  uint64_t longest_ns = 0;
  for (const Idler& idler : idlers) {
    finding.add_process(*idler.placement->process);
    finding.contexts.push_back(idler.placement->use);
    finding.gpus.insert(idler.placement->use->gpu.index);
    finding.bytes += contexts.emplace_back(context_of(*idler.placement->use)).bytes.value_or(0);
    overlap += idler.overlap;
    longest_ns = std::max(longest_ns, idler.held_ns);
    add_later_uses(*idler.placement, finding);
  }
  // A probe that the job waits for overlaps none of its calls.
  const bool in_the_way = overlap >= tuning::kCauseShare;
  if (first.doubt == nullptr && (in_the_way || longest_ns >= tuning::kLongIdleNs)) {
    finding.severity = Severity::kWarning;
  }
  const std::string gpus = format_numbered("GPU", finding.gpus);
  finding.summary = fmt::format("Idle context on {}: {}", gpus, describe_cost(contexts));
  if (job.processes.size() > 1) {
    finding.summary += fmt::format(" ({})", format_processes(finding.processes));
  }
  finding.other_sites_label = "Also uses " + gpus;
  finding.details.push_back(
      fmt::format("{} no work on any GPU, and held a context for {}{}{}.",
                  finding.processes.size() == 1 ? "This process did" : "These processes did",
                  idlers.size() == 1 ? "" : "up to ", format_duration(longest_ns),
                  in_the_way ? " while the job worked" : ""));
  if (first.doubt != nullptr) finding.details.emplace_back(first.doubt);
  finding.fix = (finding.severity == Severity::kNote ? "if the memory matters, " : "") +
                fix_for(process, context);
  return finding;
}

}  // namespace

Findings find_idle_contexts(const Analysis& analysis, const FindOptions& options) {
  const Job& job = analysis.job;
  const std::vector<Placement>& placements = analysis.placements;
  std::map<std::string, Workers> workers;
  for (const Placement& placement : placements) {
    if (placement.verdict == Placement::Verdict::kHome) {
      workers[placement.process->identity().host].push_back(&placement);
    }
  }
  std::vector<Idler> idlers;
  for (const Placement& placement : placements) {
    // A context on a GPU that was not expected is stray, whatever it does.
    if (placement.verdict != Placement::Verdict::kIdle ||
        (options.expected_gpus && !options.expected_gpus->contains(placement.use->gpu.index))) {
      continue;
    }
    // It meant to work, and was refused the memory.
    if (!placement.process->state().failures.empty()) continue;
    idlers.push_back(judge_idler(placement, workers[placement.process->identity().host]));
  }
  Findings findings;
  for (std::vector<Idler>& shared : group_by(
           std::move(idlers), [](const Idler& idler) { return opener_of(*idler.placement); })) {
    findings.push_back(describe(job, std::move(shared)));
  }
  return findings;
}

}  // namespace vramtrace
