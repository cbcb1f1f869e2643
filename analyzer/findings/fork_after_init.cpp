// fork-after-init: CUDA was started before a fork whose child then needed it.
#include <fmt/core.h>

#include "analyzer/blame/places.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

// A pool's worker hands its error to the parent, which is then the one to fail.
Severity severity_of(const Job& job, const Process& child, bool only_asked) {
  if (child.has_failed()) return Severity::kError;
  if (only_asked) return Severity::kNote;
  const Process* parent = job.find(child, child.identity().parent_pid);
  return parent != nullptr && parent->has_failed() ? Severity::kError : Severity::kWarning;
}

std::string fix_for(const Process& child, const trace::Init& init) {
  const Site* site = child.stacks.site(init.ancestor_init);
  if (site == nullptr || !site->is_python) {
    return "fork before the first CUDA call, or have the child exec a program of its own";
  }
  if (child.stacks.calls(init.stack, Call::kLoaderWorker)) {
    return "keep CUDA out of the Dataset and collate_fn, and move each batch to the GPU in the "
           "training loop; or give the DataLoader multiprocessing_context=\"spawn\"";
  }
  const bool is_query = child.stacks.calls(init.ancestor_init, Call::kAvailabilityQuery);
  return fmt::format(
      "move this call into the child or after the fork, or start the child with "
      "multiprocessing.get_context(\"spawn\"){}",
      is_query ? ". With PYTORCH_NVML_BASED_CUDA_CHECK=1, is_available() does not start CUDA" : "");
}

Finding describe(const Job& job, const Process& child, const trace::Init& init) {
  const bool only_asked =
      only_asks_for_gpu(child.stacks.sites(init.stack), child.stacks.blame(init.stack).api);
  Finding finding =
      finding_at(child, init.ancestor_init, ledger::kHost, severity_of(job, child, only_asked));
  finding.site_remark = "starts CUDA";
  finding.summary = "CUDA was started before a fork, so the child cannot use it";
  const Site* fork = child.stacks.site(init.fork);
  const Site* need = child.stacks.site(init.stack);
  finding.say("The process forked at {}, and the child {} at {}.", format_place(fork),
              only_asked ? "looked for a GPU in vain" : "was refused CUDA", format_place(need));
  finding.add_other_sites("Then", {fork, need});
  finding.fix = (finding.severity == Severity::kNote ? "if the child needs a GPU, " : "") +
                fix_for(child, init);
  return finding;
}

}  // namespace

Findings find_forks_after_init(const Analysis& analysis) {
  const Job& job = analysis.job;
  Findings cases;
  for (const auto& process : job.processes) {
    for (const trace::Init& init : process->records->inits) {
      if (init.ancestor_init != 0 || init.fork != 0) cases.push_back(describe(job, *process, init));
    }
  }
  return merge_by_line(std::move(cases));
}

}  // namespace vramtrace
