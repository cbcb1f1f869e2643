// stray-context: a context on a GPU where the process does no sustained work.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/placement.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/contexts/advice.h"
#include "analyzer/findings/detectors.h"

namespace vramtrace {

namespace {

using Verdict = Placement::Verdict;

struct Stray {
  Placement placement;
  Severity severity = Severity::kError;

  trace::Context context() const { return context_of(*placement.use); }
};

std::optional<Severity> severity_of(const Placement& placement, const FindOptions& options) {
  if (options.expected_gpus) {
    if (options.expected_gpus->contains(placement.use->gpu.index)) return std::nullopt;
    return Severity::kError;
  }
  switch (placement.verdict) {
    case Verdict::kUnused:
    case Verdict::kBrief:
      return Severity::kError;
    case Verdict::kTrickle:
      return Severity::kWarning;
    case Verdict::kMinor:
    case Verdict::kStorage:
    case Verdict::kTransient:
    case Verdict::kTooEarly:
      return Severity::kNote;
    default:
      return std::nullopt;
  }
}

const char* doubt_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::kMinor:
      return "That may be meant, as for an evaluation.";
    case Verdict::kStorage:
      return "It also holds memory there, which it may be reading from its other GPU.";
    case Verdict::kTransient:
      return "The context was closed again early in the run.";
    default:
      return "The run had hardly begun, so the work there may have been still to come.";
  }
}

std::string describe_work(const Placement& placement) {
  const Workload& load = placement.workload;
  const std::string gpu = fmt::format("GPU {}", placement.use->gpu.index);
  if (load.total == 0) return fmt::format("{} saw no work.", gpu);
  std::string list;
  const auto add = [&](uint64_t count, const char* one, const char* many) {
    if (count > 0)
      list += fmt::format("{}{}", list.empty() ? "" : ", ", format_count(count, one, many));
  };
  add(load.kernels, "kernel", "kernels");
  add(load.copies, "copy", "copies");
  add(load.memsets, "memset", "memsets");
  if (load.total == 1 || load.total > load.with_stack) return fmt::format("{} saw {}.", gpu, list);
  return fmt::format("{} saw {}, all within {}.", gpu, list,
                     format_duration(ledger::less_or_zero(load.last.time_ns, load.first.time_ns)));
}

// The GPU that the fix should name.
uint16_t wanted_ordinal(const Placement& placement, const FindOptions& options) {
  const auto is_expected = [&](uint16_t ordinal) {
    return !options.expected_gpus ||
           options.expected_gpus->contains(placement.process->gpu(ordinal).index);
  };
  const uint16_t home = (placement.home != nullptr ? placement.home : placement.use)->gpu.ordinal;
  if (is_expected(home)) return home;
  for (const auto& [ordinal, gpu] : placement.process->records->gpus) {
    if (is_expected(ordinal)) return ordinal;
  }
  return home;
}

Finding describe(const Job& job, const std::vector<Stray>& strays, const FindOptions& options) {
  const Stray& first = *std::ranges::min_element(strays, {}, &Stray::severity);
  const Placement& placement = first.placement;
  const Process& process = *placement.process;
  Finding finding{.severity = first.severity};
  finding.blame_stack(process, first.context().stack);
  std::set<uint32_t> homes;
  std::vector<trace::Context> contexts;
  uint64_t held = 0;
  for (const Stray& stray : strays) {
    const GpuUse& use = *stray.placement.use;
    finding.add_process(*stray.placement.process);
    finding.gpus.insert(use.gpu.index);
    finding.contexts.push_back(&use);
    finding.bytes += contexts.emplace_back(stray.context()).bytes.value_or(0);
    held += use.peak.live_bytes() + use.peak.cached_bytes;
    if (stray.placement.home != nullptr) homes.insert(stray.placement.home->gpu.index);
    add_later_uses(stray.placement, finding);
  }

  const std::string gpus = format_numbered("GPU", finding.gpus);
  const bool is_note = finding.severity == Severity::kNote;
  finding.summary = fmt::format("{} on {}: {}", is_note ? "Little-used context" : "Stray context",
                                gpus, describe_cost(contexts));
  if (job.processes.size() > 1) {
    finding.summary += fmt::format(" ({})", format_processes(finding.processes));
  }
  finding.other_sites_label = "Also uses " + gpus;
  if (options.expected_gpus) {
    finding.details.push_back(
        fmt::format("Only {} expected.", format_numbered("GPU", *options.expected_gpus)));
  }
  if (!homes.empty()) {
    finding.details.push_back(fmt::format(
        "{} on {}.", finding.processes.size() == 1 ? "This process works" : "These processes work",
        format_numbered("GPU", homes)));
  }
  finding.details.push_back(describe_work(placement));
  if (held > 0) {
    finding.details.push_back(fmt::format("Another {} was allocated there.", format_size(held)));
    finding.figures["allocated_bytes"] = static_cast<double>(held);
  }
  if (is_note) finding.details.emplace_back(doubt_of(placement.verdict));
  for (std::string& sentence : explain_context(job, process, first.context())) {
    finding.details.push_back(std::move(sentence));
  }
  const uint16_t wanted = wanted_ordinal(placement, options);
  finding.fix = wanted == placement.use->gpu.ordinal
                    ? "the process sees none of the expected GPUs: check CUDA_VISIBLE_DEVICES"
                    : fix_for_context(job, process, first.context(), wanted);
  if (is_note) finding.fix = "if it is not meant, " + finding.fix;
  return finding;
}

}  // namespace

Findings find_stray_contexts(const Analysis& analysis, const FindOptions& options) {
  const Job& job = analysis.job;
  std::vector<Stray> strays;
  for (const Placement& placement : analysis.placements) {
    if (const auto severity = severity_of(placement, options))
      strays.push_back({placement, *severity});
  }
  const auto cause_of = [](const Stray& stray) { return opener_of(stray.placement); };
  Findings findings;
  for (const std::vector<Stray>& shared : group_by(std::move(strays), cause_of)) {
    findings.push_back(describe(job, shared, options));
  }
  return findings;
}

}  // namespace vramtrace
