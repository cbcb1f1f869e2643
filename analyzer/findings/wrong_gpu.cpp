// wrong-gpu: CUDA_VISIBLE_DEVICES changed after CUDA had started, or all ranks share one GPU.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/source_search.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/frameworks/statements.h"

namespace vramtrace {

namespace {

constexpr const char* kAtStart = "env:CUDA_VISIBLE_DEVICES";
constexpr const char* kAtExit = "exit-env:CUDA_VISIBLE_DEVICES";

// The variable's numbers are CUDA's own, which need not be nvidia-smi's.
bool names_gpu(const std::string& entry, const Process& process, uint16_t ordinal) {
  const std::optional<std::string> at_start = process.records->fact(kAtStart);
  const std::vector<std::string> entries = split_at_commas(at_start.value_or(""));
  const Gpu gpu = process.gpu(ordinal);
  if (!whole_number(entry)) return !entry.empty() && gpu.uuid.starts_with(entry);
  if (!at_start) return whole_number(entry) == ordinal;
  const auto number = ordinal < entries.size() ? whole_number(entries[ordinal]) : std::nullopt;
  return whole_number(entry) == number.value_or(gpu.index);
}

// The GPUs in use that the process would not have had, had the list been set in time.
std::set<uint32_t> misplaced_gpus(const Process& process, const std::string& list) {
  const std::vector<std::string> entries = split_at_commas(list);
  std::set<uint32_t> gpus;
  for (const GpuUse& use : process.gpus) {
    const uint16_t ordinal = use.gpu.ordinal;
    const auto names_it = [&](const std::string& one) { return names_gpu(one, process, ordinal); };
    if (ordinal < entries.size() ? !names_it(entries[ordinal])
                                 : std::ranges::none_of(entries, names_it)) {
      gpus.insert(use.gpu.index);
    }
  }
  return gpus;
}

// Format 1 does not record it. The files that work on the GPU are the likeliest to choose it.
const Site* search_for_assignment(const Job& job, const Process& process, Sites files) {
  for (const GpuUse& use : process.gpus) {
    for (const uint32_t stack : {context_of(use).stack, stack_behind(use)}) {
      const Sites sites = process.stacks.sites(stack);
      files.insert(files.end(), sites.begin(), sites.end());
    }
  }
  return find_statement(*job.code, files, sets_visible_devices);
}

bool was_passed_on(const Job& job, const Process& parent, const std::string& list) {
  return std::ranges::any_of(job.processes, [&](const auto& child) {
    return child->host() == parent.host() &&
           child->identity().start_unix_ns >= parent.identity().start_unix_ns &&
           child->records->fact(kAtStart) == list;
  });
}

std::optional<Finding> late_change(const Job& job, const Process& process) {
  const trace::Records& records = *process.records;
  const auto init = std::ranges::find(records.inits, 0, &trace::Init::result);
  const std::optional<std::string> at_start = records.fact(kAtStart);
  if (init == records.inits.end() || records.contexts.empty()) return std::nullopt;
  const auto context = std::ranges::find_if(records.contexts, [&](const trace::Context& one) {
    return one.visible_devices && one.visible_devices != at_start;
  });
  const bool before_context = context != records.contexts.end();
  const std::optional<std::string> list =
      before_context ? context->visible_devices : records.fact(kAtExit);
  if (!list || list == at_start) return std::nullopt;

  Finding finding{.gpus = misplaced_gpus(process, *list)};
  finding.blame_stack(process, init->stack);
  const Blame& setter = process.stacks.blame(records.visible_devices_change);
  const Site* assignment =
      setter.site != nullptr ? setter.site : search_for_assignment(job, process, finding.stack);
  // Launchers set the variable for their children, and hide all GPUs from those that need none.
  const bool hides_all = list->empty() || list->starts_with('-');
  const bool for_children = hides_all || was_passed_on(job, process, *list);
  if (!before_context && (for_children || finding.gpus.empty())) return std::nullopt;
  if (!finding.gpus.empty() && !for_children) {
    // A library may set it for a child that never uses CUDA.
    const bool by_library =
        setter.lines.first != nullptr && setter.lines.first->origin != Owner::kUser;
    finding.severity = before_context ? Severity::kError
                       : by_library   ? Severity::kNote
                                      : Severity::kWarning;
  }

  finding.add_process(process);
  finding.site_remark = "starts CUDA";
  finding.summary = "CUDA_VISIBLE_DEVICES was set after CUDA had started, and had no effect";
  finding.say("CUDA reads it once, and it was {} at this line. It was later \"{}\", {}.",
              at_start ? fmt::format("\"{}\"", *at_start) : "unset", *list,
              finding.gpus.empty()
                  ? "which happens to name the GPUs in use"
                  : "but the process used " + format_numbered("GPU", finding.gpus));
  if (for_children) finding.say("It may be meant for a child process.");
  finding.add_other_sites("Sets it", {assignment});
  finding.fix =
      fmt::format("set it {}, or in the shell: CUDA_VISIBLE_DEVICES={} COMMAND",
                  finding.imports.empty() ? "before this line" : "before that import", *list);
  return finding;
}

// `homes` are those of one host's ranks.
std::optional<Finding> shared_gpu(const std::vector<const Placement*>& homes,
                                  const Analysis& analysis) {
  std::set<uint32_t> ranks;
  std::set<std::string> used;
  std::set<uint32_t> spare;
  bool began = false;
  Finding finding;
  for (const Placement* home : homes) {
    const Process& process = *home->process;
    const bool is_steady = home->workload.total >= tuning::kCallsOfRealWork;
    // It may have been on its way to the other GPU.
    if (!is_steady && process.gpus.size() > 1) return std::nullopt;
    // NCCL refuses two ranks on one GPU at the first collective, when only the model is there.
    began |= is_steady || (process.records->exit && home->workload.allocations > 1);
    ranks.insert(process.rank.value_or(0));
    used.insert(process.gpu_key(home->ordinal()));
    for (const auto& [ordinal, seen] : process.records->gpus) {
      if (analysis.allows(process.gpu(ordinal).index)) spare.insert(process.gpu(ordinal).index);
    }
    finding.add_process(process);
    finding.bytes += home->use->peak.total_bytes();
  }
  const Placement& last = *homes.back();
  spare.erase(last.use->gpu.index);
  if (ranks.size() < 2 || used.size() > 1) return std::nullopt;
  if (spare.empty() && analysis.expected_gpus) return std::nullopt;

  if (began && !spare.empty()) finding.severity = Severity::kWarning;
  finding.blame_stack(*last.process, last.context().stack);
  finding.gpus = {last.use->gpu.index};
  finding.summary = fmt::format("Every rank of a host works on GPU {} ({})", last.use->gpu.index,
                                format_numbered("rank", ranks));
  if (spare.empty()) {
    finding.say("They see no other GPU.");
    finding.fix =
        "if it is not meant, check CUDA_VISIBLE_DEVICES and the GPUs that the job asked for";
    return finding;
  }
  finding.say("They also see {}, and do no work there.", format_numbered("GPU", spare));
  finding.fix = fmt::format(
      "call {}(local_rank) before this line, and name no fixed device. If the ranks are meant to "
      "share, show them only that GPU with CUDA_VISIBLE_DEVICES",
      is_pytorch_line(*last.process, finding.blame.site) ? "torch.cuda.set_device"
                                                         : "cudaSetDevice");
  return finding;
}

}  // namespace

Findings find_wrong_gpus(const Analysis& analysis) {
  const Job& job = analysis.job;
  Findings cases;
  std::set<std::string> explained_hosts;
  for (const auto& process : job.processes) {
    std::optional<Finding> found = late_change(job, *process);
    if (!found) continue;
    if (found->severity != Severity::kNote) explained_hosts.insert(process->host());
    cases.push_back(std::move(*found));
  }

  std::vector<const Placement*> homes;
  for (const Placement& placement : analysis.placements) {
    const Process& process = *placement.process;
    // A rank that works on a second GPU too counts for both.
    if (placement.is_meant() && process.rank && !explained_hosts.contains(process.host()))
      homes.push_back(&placement);
  }
  const auto host_of = [](const Placement* home) {
    return std::pair(home->process->identity().run_id, home->process->host());
  };
  for (const auto& neighbours : group_by(std::move(homes), host_of)) {
    if (auto found = shared_gpu(neighbours, analysis)) cases.push_back(std::move(*found));
  }
  return merge_by_line(std::move(cases));
}

}  // namespace vramtrace
