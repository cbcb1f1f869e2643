// idle-context: a process with a context and no work anywhere.
#include <algorithm>
#include <map>

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/contexts/advice.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

using Workers = std::vector<const Placement*>;  // The homes of one host's working processes.

// The share of a worker's calls that are known to lie between two times.
double share_between(const Placement& worker, uint64_t from_unix_ns, uint64_t to_unix_ns) {
  const ledger::State& state = worker.process->state();
  const uint64_t start = worker.process->identity().start_unix_ns;
  const auto& points = state.devices[worker.ordinal()].timeline.points;
  const auto after = [&](uint64_t unix_ns) {
    return std::ranges::upper_bound(points, less_or_zero(unix_ns, start), {},
                                    &ledger::Point::time_ns);
  };
  const auto first = after(from_unix_ns);
  const auto end = after(to_unix_ns);
  if (first >= end) return 0;
  const uint64_t last =
      to_unix_ns >= start + state.now.time_ns ? state.now.call_count : end[-1].call_count;
  return ratio(less_or_zero(last, first->call_count), state.now.call_count + 1);
}

const char* doubt_about(const Process& process, const Workers& workers) {
  if (!process.records->sharings.empty()) return "It shares GPU memory, which needs a context.";
  if (process.has_succeeded()) return nullptr;
  // Loaders are often killed at the end. They inherit the rank of the process that they serve.
  const bool serves_a_worker = std::ranges::any_of(
      workers, [&](const Placement* worker) { return worker->process->rank == process.rank; });
  if (!process.has_failed() && (serves_a_worker || (!process.rank && !workers.empty())))
    return nullptr;
  return "It did not run to its end, so its work may have been still to come.";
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

Finding describe_idlers(const Analysis& analysis, const std::vector<const Placement*>& all) {
  std::map<std::string, Workers> workers_by_host;
  for (const Placement& one : analysis.placements) {
    if (one.verdict == Placement::Verdict::kHome)
      workers_by_host[one.process->host()].push_back(&one);
  }
  std::vector<const Placement*> idlers = all;
  const auto doubt_of = [&](const Placement* idler) {
    return doubt_about(*idler->process, workers_by_host[idler->process->host()]);
  };
  if (!std::ranges::all_of(idlers, doubt_of)) std::erase_if(idlers, doubt_of);
  double overlap = 0;  // A loader's workers start anew for each epoch, so their shares add up.
  uint64_t longest_ns = 0;
  for (const Placement* idler : idlers) {
    const Process& process = *idler->process;
    const ledger::Device& device = process.device(idler->ordinal());
    const uint64_t start = process.identity().start_unix_ns;
    const uint64_t opened = start + idler->context().time_ns;
    const uint64_t closed = start + (device.open_contexts == 0 ? device.last_context_close.time_ns
                                                               : process.duration_ns());
    double most = 0;
    for (const Placement* worker : workers_by_host[process.host()])
      most = std::max(most, share_between(*worker, opened, closed));
    overlap += most;
    longest_ns = std::max(longest_ns, less_or_zero(closed, opened));
  }
  const Placement& first = *idlers.front();
  Finding finding = finding_of_contexts(analysis.job, idlers, first, "Idle");
  // A probe that the job waits for overlaps none of its calls.
  const bool in_the_way = overlap >= tuning::kCauseShare;
  const char* doubt = doubt_of(&first);
  if (doubt == nullptr && (in_the_way || longest_ns >= tuning::kLongIdleNs)) {
    finding.severity = Severity::kWarning;
  }
  finding.say("{} no work on any GPU, and held a context for {}{}{}.",
              finding.processes.size() == 1 ? "This process did" : "These processes did",
              idlers.size() == 1 ? "" : "up to ", format_duration(longest_ns),
              in_the_way ? " while the job worked" : "");
  if (doubt != nullptr) finding.details.emplace_back(doubt);
  finding.fix = (finding.severity == Severity::kNote ? "if the memory matters, " : "") +
                fix_for(*first.process, first.context());
  return finding;
}

}  // namespace

Findings find_idle_contexts(const Analysis& analysis) {
  std::vector<const Placement*> idlers;
  for (const Placement& placement : analysis.placements) {
    // A context on a GPU that was not expected is stray. A process that was refused memory meant to
    // work.
    if (placement.verdict == Placement::Verdict::kIdle &&
        analysis.allows(placement.use->gpu.index) && placement.process->state().failures.empty()) {
      idlers.push_back(&placement);
    }
  }
  return describe_groups(analysis, std::move(idlers), opener_of, describe_idlers);
}

}  // namespace vramtrace
