// stray-context: a context on a GPU where the process does no sustained work.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/contexts/advice.h"
#include "analyzer/findings/detectors.h"

namespace vramtrace {

namespace {

using Verdict = Placement::Verdict;

// What each verdict is worth, and for a note, why it is no more.
struct Weight {
  Verdict verdict;
  Severity severity;
  const char* doubt = nullptr;
};

constexpr Weight kWeights[] = {
    {Verdict::kUnused, Severity::kError},
    {Verdict::kBrief, Severity::kError},
    {Verdict::kTrickle, Severity::kWarning},
    {Verdict::kMinor, Severity::kNote, "That may be meant, as for an evaluation."},
    {Verdict::kStorage, Severity::kNote,
     "It also holds memory there, which it may be reading from its other GPU."},
    {Verdict::kTransient, Severity::kNote, "The context was closed again early in the run."},
    {Verdict::kTooEarly, Severity::kNote,
     "The run had hardly begun, so the work there may have been still to come."},
};

// Null for a context that is not stray.
const Weight* weight_of(const Analysis& analysis, const Placement& placement) {
  if (analysis.expected_gpus) return analysis.allows(placement.use->gpu.index) ? nullptr : kWeights;
  const auto* weight = std::ranges::find(kWeights, placement.verdict, &Weight::verdict);
  return weight != std::end(kWeights) ? weight : nullptr;
}

std::string describe_work(const Placement& placement) {
  const Workload& load = placement.workload;
  std::vector<std::string> kinds;
  if (load.kernels > 0) kinds.push_back(format_count(load.kernels, "kernel"));
  if (load.copies > 0) kinds.push_back(format_count(load.copies, "copy", "copies"));
  if (load.memsets > 0) kinds.push_back(format_count(load.memsets, "memset"));
  const std::string saw = fmt::format("GPU {} saw {}", placement.use->gpu.index,
                                      load.total == 0 ? "no work" : join(kinds, ", "));
  if (load.total <= 1 || load.total > load.with_stack) return saw + '.';
  return saw + ", all within " +
         format_duration(less_or_zero(load.last.time_ns, load.first.time_ns)) + '.';
}

// The GPU that the fix should name.
uint16_t wanted_ordinal(const Analysis& analysis, const Placement& placement) {
  const Gpu& home = (placement.home != nullptr ? placement.home : placement.use)->gpu;
  if (analysis.allows(home.index)) return home.ordinal;
  for (const auto& [ordinal, gpu] : placement.process->records->gpus) {
    if (analysis.allows(placement.process->gpu(ordinal).index)) return ordinal;
  }
  return home.ordinal;
}

Finding describe_strays(const Analysis& analysis, const std::vector<const Placement*>& strays) {
  const Placement& worst = **std::ranges::min_element(
      strays, {}, [&](auto* stray) { return weight_of(analysis, *stray)->severity; });
  const Weight& weight = *weight_of(analysis, worst);
  const bool is_note = weight.severity == Severity::kNote;
  Finding finding =
      finding_of_contexts(analysis.job, strays, worst, is_note ? "Little-used" : "Stray");
  finding.severity = weight.severity;
  std::set<uint32_t> homes;
  uint64_t held = 0;
  for (const Placement* stray : strays) {
    held += stray->use->peak.live_bytes() + stray->use->peak.cached_bytes;
    if (stray->home != nullptr) homes.insert(stray->home->gpu.index);
  }
  if (analysis.expected_gpus) {
    finding.say("Only {} expected.", format_numbered("GPU", *analysis.expected_gpus));
  }
  const char* work = finding.processes.size() == 1 ? "This process works" : "These processes work";
  if (!homes.empty()) finding.say("{} on {}.", work, format_numbered("GPU", homes));
  finding.details.push_back(describe_work(worst));
  if (held > 0) {
    finding.say("Another {} was allocated there.", format_size(held));
    finding.add_figure("allocated_bytes", held);
  }
  if (is_note) finding.details.emplace_back(weight.doubt);
  explain_context(analysis.job, worst, finding);
  const uint16_t wanted = wanted_ordinal(analysis, worst);
  finding.fix = wanted == worst.ordinal()
                    ? "the process sees none of the expected GPUs: check CUDA_VISIBLE_DEVICES"
                    : fix_for_context(analysis.job, *worst.process, worst.context(), wanted);
  if (is_note) finding.fix = "if it is not meant, " + finding.fix;
  return finding;
}

}  // namespace

Findings find_stray_contexts(const Analysis& analysis) {
  std::vector<const Placement*> strays;
  for (const Placement& placement : analysis.placements) {
    if (weight_of(analysis, placement) != nullptr) strays.push_back(&placement);
  }
  return describe_groups(analysis, std::move(strays), opener_of, describe_strays);
}

}  // namespace vramtrace
