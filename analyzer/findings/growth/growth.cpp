// growth: memory from earlier steps, or earlier copies of a model, stays on the GPU.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/findings/growth/advice.h"
#include "analyzer/findings/growth/hidden.h"
#include "analyzer/findings/growth/keeper_words.h"

namespace vramtrace {

namespace {

using Ending = Trend::Ending;

// The text has no forecast beyond both of these, which is further than any run is likely to go.
constexpr double kFarSteps = 1e6;
constexpr double kFarWindows = 100;

Severity severity_of(const Leak& leak) {
  if (!leak.is_certain) return Severity::kNote;
  const double share = ratio(leak.bytes, leak.process->gpu(leak.device()).total_bytes);
  if (leak.ending == Ending::kRanOut)
    return share >= tuning::kCauseShare ? Severity::kError : Severity::kWarning;
  // Copies may be kept on purpose.
  return share >= tuning::kLargeShare && leak.kind != Leak::Kind::kCopies ? Severity::kError
                                                                          : Severity::kWarning;
}

// How a summary ends, and the noun.
std::pair<const char*, const char*> words_for(Rate::Unit unit) {
  if (unit == Rate::Unit::kStep) return {"a step", "step"};
  if (unit == Rate::Unit::kCall) return {"with each call of this line", "call"};
  return {"at a time", "rise"};
}

const char* ending_in_words(Ending ending) {
  if (ending == Ending::kRanOut) return "was still growing when the memory ran out";
  if (ending == Ending::kHeld) return "was still growing at the end";
  if (ending == Ending::kCleanedUp) return "was still growing when the job began to clean up";
  return ending == Ending::kFreed ? "was then freed" : "was still growing when its loop ended";
}

// Adds when the GPU will be full. Returns the summary's ending.
std::string add_forecast(const Leak& leak, Finding& finding) {
  if (leak.ending == Ending::kRanOut) return ", until it ran out";
  const GpuUse* use = leak.process->use_of(leak.device());
  if (use == nullptr || use->gpu.total_bytes == 0 || leak.rate.bytes <= 0 ||
      leak.ending >= Ending::kPreparation)
    return {};
  // What the cache holds idle at the peak can still take new tensors.
  const auto sampled = leak.process->device(leak.device()).device_bytes;
  const uint64_t used =
      less_or_zero(std::max(use->peak.total_bytes(), sampled.value_or(0)), use->peak.cached_bytes);
  // A tensor that is rebuilt must fit twice.
  const uint64_t room = less_or_zero(use->gpu.total_bytes, used) / (leak.lead().is_rebuilt ? 2 : 1);
  const double windows_left = ratio(room, leak.bytes);
  const uint64_t full_ns =
      to_count(windows_left * static_cast<double>(leak.lead().window().nanoseconds()));
  const double steps_left = static_cast<double>(room) / leak.rate.bytes;
  finding.add_figure("seconds_until_full", to_seconds(full_ns));
  finding.add_figure("steps_until_full", steps_left);
  if (leak.kind == Leak::Kind::kCopies || (steps_left > kFarSteps && windows_left > kFarWindows))
    return {};
  finding.say("At this rate the GPU is full after about {}.",
              format_forecast(steps_left, words_for(leak.rate.unit).second));
  // A simulated GPU does its work in no time.
  return leak.process->identity().simulated ? "" : ", full in about " + format_duration(full_ns);
}

void describe_copies(const Leak& leak, Finding& finding) {
  const uint64_t earlier = leak.times - 1;
  finding.cause = "copies";
  finding.add_figure("copies", leak.times);
  finding.add_figure("stale_bytes", leak.stale_bytes);
  finding.summary = fmt::format("{} still held{}: {}",
                                format_count(earlier, "earlier copy is", "earlier copies are"),
                                finding.where(), format_size(leak.stale_bytes));
  finding.say(
      "This line made {} of about {} {} times, with work in between. Each was still "
      "alive when the next was made.",
      leak.lead().is_weights() ? "a model" : "a copy", format_size(leak.stale_bytes / earlier),
      leak.times);
  finding.summary += add_forecast(leak, finding);
}

void describe_rise(const Leak& leak, Finding& finding) {
  const Trend& lead = leak.lead();
  const auto [each, unit] = words_for(leak.rate.unit);
  finding.say("It rose by {} over {} and {}, and {}.", format_size(leak.bytes),
              format_count(leak.rate.count, unit), format_duration(lead.window().nanoseconds()),
              ending_in_words(leak.ending));
  if (const uint64_t period = leak.rate.period; period > 1) {
    const double bytes = leak.rate.bytes * static_cast<double>(period);
    finding.say("That is {} every {} {}s.", format_size(to_count(bytes)), period, unit);
  }
  if (leak.kind == Leak::Kind::kGraphs && lead.was_dropped)
    finding.say("Gradients were on, and no backward() followed.");
  const bool is_tensor = lead.totals->memory == Memory::kTensor;
  const std::string what = leak.device() == ledger::kHost         ? "Pinned host memory"
                           : leak.kind == Leak::Kind::kWorkspaces ? "Memory for cuBLAS's workspaces"
                           : is_tensor || lead.blame->library.empty()
                               ? "Memory"
                               : lead.blame->library + "'s memory";
  const std::string ending = add_forecast(leak, finding);
  finding.summary = fmt::format(
      "{} {} by {} {}{}{}", what, leak.ending >= Ending::kPreparation ? "grew" : "grows",
      format_size(to_count(leak.rate.bytes)), each, finding.where(), ending);
  if (finding.severity == Severity::kWarning && is_tensor && leak.kind == Leak::Kind::kSteady &&
      (!leak.keeper || may_be_buffer(*leak.keeper))) {
    finding.say("A buffer with a fixed limit looks the same until it is full.");
  }
}

// `leaks` are those of several processes or GPUs, at one place.
Finding describe(const Analysis& /*analysis*/, const std::vector<Leak>& leaks) {
  const Leak& worst = *std::ranges::min_element(leaks, {}, [](const Leak& leak) {
    return std::pair(severity_of(leak), UINT64_MAX - leak.bytes);
  });
  const Trend& lead = worst.lead();
  Finding finding{.severity = severity_of(worst), .other_sites_label = "Grows with it"};
  finding.blame_stack(*worst.process, lead.totals->stack);
  for (const Leak& leak : leaks) {
    finding.add_process(*leak.process, leak.device());
    finding.bytes += leak.bytes;
  }
  finding.add_other_site(lead.blame->model_call);
  for (const Trend& trend : worst.trends) finding.add_other_site(trend.blame->site);
  finding.keeper = worst.keeper;
  finding.site_remark = lead.totals->memory == Memory::kTensor
                            ? remark_on_allocation(finding.blame.site, finding.keeper)
                            : "allocated here, not freed";
  finding.add_figure("bytes_per_step", worst.rate.bytes);
  finding.add_figure("window_seconds", to_seconds(lead.window().nanoseconds()));
  if (worst.rate.unit != Rate::Unit::kTime && worst.kind != Leak::Kind::kCopies)
    finding.add_figure("steps", worst.rate.count);
  (worst.kind == Leak::Kind::kCopies ? describe_copies : describe_rise)(worst, finding);
  finding.fix = fix_for_leak(worst);
  return finding;
}

}  // namespace

Findings find_growth(const Analysis& analysis) {
  const auto place_of = [](const Leak& leak) {
    return std::tuple(leak.lead().blame->lines, leak.device() == ledger::kHost,
                      leak.kind == Leak::Kind::kCopies);
  };
  Findings findings = describe_groups(analysis, analysis.leaks, place_of, describe);
  for (Finding& sawtooth : find_sawteeth(analysis)) {
    // What survives each collection piles up too, and the collector explains both.
    std::erase_if(findings, [&](const Finding& finding) {
      if (finding.blame.lines != sawtooth.blame.lines) return false;
      sawtooth.severity = std::min(sawtooth.severity, finding.severity);
      return true;
    });
    findings.push_back(std::move(sawtooth));
  }
  std::ranges::move(find_hidden_growth(analysis), std::back_inserter(findings));
  const auto users = static_cast<size_t>(std::ranges::count_if(
      analysis.job.processes, [](auto& process) { return !process->gpus.empty(); }));
  for (Finding& finding : findings) {
    if (finding.processes.size() < users)
      finding.say("Only in {}.", format_processes(finding.processes));
  }
  return findings;
}

}  // namespace vramtrace
