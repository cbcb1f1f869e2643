// stall: the GPU runs out of work at one line again and again, or a line keeps waiting for it.
#include <fmt/core.h>

#include "analyzer/analyses/stalls.h"
#include "analyzer/analyses/time_spent.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

// Returns whether CUDA's memory calls explain much of the time that was lost.
bool add_memory_verdict(const Process& process, uint16_t ordinal, const Window& window,
                        uint64_t lost_ns, Finding& finding) {
  const TimeSpent time = MemoryTime(process, ordinal).within(window);
  const bool is_cause = time.allocations >= tuning::kOften && time.total_ns() * 2 > lost_ns;
  finding.add_figure("seconds_in_memory_calls", to_seconds(time.total_ns()));
  finding.say("Memory is {}the cause: the loop spent {} of its {} in cudaMalloc and cudaFree.",
              is_cause ? "" : "not ", format_duration(time.total_ns()),
              format_duration(window.nanoseconds()));
  return is_cause;
}

Finding describe(const Process& process, const Gaps& gaps) {
  const uint16_t ordinal = gaps.heaviest->device;
  Finding finding = finding_at(process, gaps.heaviest->stack, ordinal,
                               gaps.is_certain ? Severity::kWarning : Severity::kNote);
  finding.site_remark = "ends the gap";
  finding.add_other_sites("Before the gap", {process.stacks.site(gaps.heaviest->previous)});
  finding.cause = "gaps";
  finding.summary = fmt::format("No work for {:.0f}% of {}", gaps.idle_share * 100,
                                gaps.steps > 0 && gaps.is_in_every_step ? "each step" : "the loop");
  finding.add_figure("idle_share", gaps.idle_share);
  finding.add_figure("gaps", gaps.count);
  finding.say("Nothing was launched for about {}, {} times{}.",
              format_duration(gaps.nanoseconds / gaps.count), gaps.count,
              gaps.steps > 1
                  ? fmt::format(" in {} steps of {}", gaps.steps,
                                format_duration(gaps.window.nanoseconds() / (gaps.steps - 1)))
                  : "");
  if (const auto busy = utilisation_within(process, ordinal, gaps.window)) {
    finding.add_figure("utilisation", *busy);
    finding.say("Mean utilisation was {:.0f}%.", *busy * 100);
    if (!gaps.is_certain) finding.say("A busy machine leaves such gaps too.");
  } else {
    finding.say("Utilisation is unknown, so the GPU may still have had work.");
  }
  finding.fix =
      "the time goes to the CPU or to I/O just before this line. If that loads data, do it ahead "
      "and in parallel, as DataLoader(num_workers=N, pin_memory=True, persistent_workers=True) "
      "does; if it logs or saves, do it less often";
  if (add_memory_verdict(process, ordinal, gaps.window, gaps.nanoseconds, finding)) {
    finding.severity = Severity::kNote;  // churn names the line to change.
    finding.fix = "keep the memory between steps, instead of freeing it and taking it again";
  }
  return finding;
}

Finding describe(const Process& process, const Waits& waits) {
  const ledger::Calls& calls = *waits.calls;
  Finding finding = finding_at(process, calls.stack, calls.device, Severity::kWarning);
  const Window window{calls.first, calls.last};
  const char* turn = waits.list != nullptr ? "pass" : "step";
  finding.cause = "waits";
  finding.add_figure("waits_per_step", ratio(calls.count, waits.steps));
  finding.summary =
      fmt::format("A line waits {:.0f} times a {}", ratio(calls.count, waits.steps), turn);
  finding.say(
      "It waited for the GPU {} times in {}, for {} in all. Each wait empties the GPU's queue.",
      calls.count, format_count(waits.steps, turn, waits.list != nullptr ? "passes" : ""),
      format_duration(calls.duration_us * 1000));
  if (waits.list != nullptr)
    finding.add_other_sites("Once for each tensor of", {process.stacks.site(waits.list->stack)});
  add_memory_verdict(process, calls.device, window, window.nanoseconds(), finding);
  finding.fix =
      !is_pytorch_line(process, finding.blame.site) ||
              passes_through(finding.stack, Call::kSynchronize)
          ? "wait once a step: work on one stream runs in order without it, and asynchronous "
            "copies from pinned memory do not wait"
          : "an `if` on a tensor, .item(), .cpu(), a mask as an index and a copy from the CPU "
            "each wait. Keep the values on the GPU (torch.where, clamp, torch.stack) and read "
            "them once a step; copy with non_blocking=True from pinned memory";
  return finding;
}

}  // namespace

Findings find_stalls(const Analysis& analysis) {
  return find_in_each_process(analysis, [](const Analysis&, const Process& process) {
    Findings findings;
    for (const Waits& waits : waits_of(process)) findings.push_back(describe(process, waits));
    for (const Gaps& gaps : gaps_of(process)) findings.push_back(describe(process, gaps));
    return findings;
  });
}

}  // namespace vramtrace
