// stall: the GPU runs out of work at one line again and again, or a line keeps waiting for it.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/findings/per_process.h"
#include "analyzer/model/pace.h"
#include "analyzer/model/wording.h"
#include "analyzer/trace/text.h"

namespace vramtrace {

namespace {

using ledger::Calls;

constexpr uint64_t kLeastGaps = 8;
constexpr double kLeastIdleShare = 0.3;
// A loader with this many workers, all too slow, delivers that many batches and then pauses.
constexpr uint64_t kMostStepsPerGap = 16;
// A busy machine's scheduler seldom keeps a process waiting this long.
constexpr uint64_t kBeyondSchedulingNs = 60'000'000;
constexpr uint64_t kManyWaitsPerStep = 10;
constexpr uint64_t kLeastWaits = 100;
// Work between two waits that is too little to keep any GPU busy.
constexpr uint64_t kFewCalls = 8;

// The long gaps that one stack ended on one GPU. One that never recurs, as after start-up, is left
// out.
struct Gaps {
  const Calls* heaviest = nullptr;  // They differ in the stack before the gap.
  uint64_t count = 0;
  uint64_t nanoseconds = 0;
  Window window;
};

std::vector<Gaps> gaps_on(const Process& process, uint16_t ordinal) {
  std::map<uint32_t, Gaps> by_stack;
  for (const Calls& calls : process.state().calls) {
    if (calls.op != Op::kGap || calls.device != ordinal || calls.long_count < 2) continue;
    // Calls are in the order of their first events.
    Gaps& gaps = by_stack.try_emplace(calls.stack, Gaps{&calls, 0, 0, {calls.first, calls.last}})
                     .first->second;
    if (calls.long_duration_us > gaps.heaviest->long_duration_us) gaps.heaviest = &calls;
    gaps.count += calls.long_count;
    gaps.nanoseconds += calls.long_duration_us * 1000;
    if (calls.last.time_ns > gaps.window.last.time_ns) gaps.window.last = calls.last;
  }
  std::vector<Gaps> all;
  all.reserve(by_stack.size());
  for (const auto& [stack, gaps] : by_stack) all.push_back(gaps);
  return all;
}

class StallJudge {
 public:
  explicit StallJudge(const Process& process) : process_(process), loops_(process) {}

  // Only the GPU with the most work is judged: the others may well wait for it.
  void judge_gaps(Findings& findings) const {
    const GpuUse& home = *std::ranges::max_element(process_.gpus, {}, [&](const GpuUse& use) {
      return workload_of(process_, use.gpu.ordinal).total;
    });
    const std::vector<Gaps> all = gaps_on(process_, home.gpu.ordinal);
    for (const Gaps& gaps : all) {
      if (gaps.count < kLeastGaps || !is_main_phase(gaps.window, gaps.heaviest->stack)) continue;
      // The first gap ends as the window begins.
      const uint64_t idle_ns = gaps.nanoseconds - gaps.nanoseconds / gaps.count;
      const double share = std::min(ratio(idle_ns, gaps.window.nanoseconds()), 1.0);
      const std::optional<double> busy = utilisation(gaps.window);
      // While the job launches nothing, the GPU may still be working through its queue.
      const double idle = std::min(share, 1 - busy.value_or(0));
      if (idle < kLeastIdleShare) continue;
      const std::optional<Loop> loop = loops_.within(gaps.window);
      const bool is_certain = busy && is_the_lines_own(gaps, all, loop);
      findings.push_back(describe_gaps(gaps, home, idle, loop, is_certain));
    }
  }

  void judge_waits(Findings& findings) const {
    for (const Calls& waits : process_.state().calls) {
      const Window window{waits.first, waits.last};
      if (waits.op != Op::kWait || waits.count < kLeastWaits || !is_main_phase(window, waits.stack))
        continue;
      const std::optional<Loop> loop = loops_.within(window);
      if (!loop) continue;
      const bool is_known = loop->sign != Loop::Sign::kRepetition;
      const ledger::Holder* list = is_known ? nullptr : list_gone_through(waits);
      // The window begins inside the first step, or ends inside the last.
      const uint64_t turns = std::min(loop->steps + 1, loop->marker.count / loop->events_per_step);
      const uint64_t steps = list != nullptr ? waits.count / list->allocated.blocks
                                             : std::max(turns, loops_.model_calls_within(window));
      // Saving a model also waits for each parameter, and then not again for many steps.
      const bool is_occasional = waits.paused_ticks * 2 > window.ticks() &&
                                 waits.paused_ticks > waits.pauses * 3 * loop->step_ticks();
      if (waits.count < kManyWaitsPerStep * steps || is_occasional) continue;
      findings.push_back(describe_waits(waits, steps, list, is_known || list != nullptr));
    }
  }

 private:
  // Not loading or saving, nor a short phase before or after the real work.
  bool is_main_phase(const Window& window, uint32_t stack) const {
    if (window.ticks() * 4 < process_.state().now.clock) return false;
    const Sites sites = process_.stacks.sites(stack);
    return !is_loading(sites) && !passes_through(sites, {"save", "save_file", "state_dict"});
  }

  // The stages of a pipeline take turns, so the process is idle only when all its GPUs are.
  std::optional<double> utilisation(const Window& window) const {
    std::optional<double> sum;
    for (const GpuUse& use : process_.gpus) {
      if (workload_of(process_, use.gpu.ordinal).total < kLeastGaps) continue;
      if (const auto busy = utilisation_within(process_, use.gpu.ordinal, window)) {
        sum = sum.value_or(0) + *busy;
      }
    }
    return sum;
  }

  // A descheduled process leaves gaps too, but at whichever line it was, and in some steps only.
  bool is_the_lines_own(const Gaps& gaps, const std::vector<Gaps>& all,
                        const std::optional<Loop>& loop) const {
    constexpr uint64_t kCallsPerStep = 16;  // For a loop of kernels alone.
    const uint64_t steps =
        loop ? loop->steps : workload_of(process_, gaps.heaviest->device).total / kCallsPerStep;
    if (gaps.count * 4 >= steps * 3) return true;
    uint64_t recurring_ns = 0;
    for (const Gaps& other : all) recurring_ns += other.count > 1 ? other.nanoseconds : 0;
    return gaps.count * kMostStepsPerGap >= steps && gaps.nanoseconds * 3 >= recurring_ns * 2 &&
           gaps.nanoseconds / gaps.count >= kBeyondSchedulingNs;
  }

  // With no model to show the step: tensors made beforehand, of which each gets a wait in each
  // pass.
  const ledger::Holder* list_gone_through(const Calls& waits) const {
    if (workload_of(process_, waits.device).total > waits.count * kFewCalls) return nullptr;
    for (const ledger::Holder& holder : process_.state().holders) {
      const uint64_t blocks = holder.allocated.blocks;
      if (holder.memory == Memory::kTensor && blocks >= kManyWaitsPerStep &&
          holder.max_bytes == holder.allocated.bytes && !holder.history.empty() &&
          holder.history.back().last.clock < waits.first.clock && waits.count % blocks == 0 &&
          waits.count / blocks >= 5) {
        return &holder;
      }
    }
    return nullptr;
  }

  // Returns whether CUDA's memory calls explain much of the time that was lost.
  bool add_memory_verdict(uint16_t ordinal, const Window& window, uint64_t lost_ns,
                          Finding& finding) const {
    const MemoryTime time = memory_time_within(process_, ordinal, window);
    const bool is_cause = time.allocations >= kLeastGaps && time.total_ns() * 2 > lost_ns;
    finding.figures["seconds_in_memory_calls"] = static_cast<double>(time.total_ns()) / 1e9;
    finding.details.push_back(fmt::format(
        "Memory is {}the cause: the loop spent {} of its {} in cudaMalloc and cudaFree.",
        is_cause ? "" : "not ", format_duration(time.total_ns()),
        format_duration(window.nanoseconds())));
    return is_cause;
  }

  Finding describe_gaps(const Gaps& gaps, const GpuUse& use, double idle,
                        const std::optional<Loop>& loop, bool is_certain) const {
    Finding finding = finding_at(process_, gaps.heaviest->stack, use.gpu.ordinal,
                                 is_certain ? Severity::kWarning : Severity::kNote);
    finding.site_remark = "ends the gap";
    finding.other_sites_label = "Before the gap";
    finding.add_other_site(process_.stacks.blame(gaps.heaviest->previous).site);
    finding.cause = "gaps";
    const bool in_most_steps = loop && gaps.count * 4 >= loop->steps * 3;
    finding.summary = fmt::format("No work for {:.0f}% of {}", idle * 100,
                                  in_most_steps ? "each step" : "the loop");
    finding.figures["idle_share"] = idle;
    finding.figures["gaps"] = static_cast<double>(gaps.count);
    finding.details.push_back(
        fmt::format("Nothing was launched for about {}, {} times{}.",
                    format_duration(gaps.nanoseconds / gaps.count), gaps.count,
                    loop ? fmt::format(" in {} steps of {}", std::max(loop->steps, gaps.count),
                                       format_duration(loop->step_ns()))
                         : ""));
    if (const auto busy = utilisation_within(process_, use.gpu.ordinal, gaps.window)) {
      finding.figures["utilisation"] = *busy;
      finding.details.push_back(fmt::format("Mean utilisation was {:.0f}%.", *busy * 100));
      if (!is_certain) finding.details.emplace_back("A busy machine leaves such gaps too.");
    } else {
      finding.details.emplace_back("Utilisation is unknown, so the GPU may still have had work.");
    }
    finding.fix =
        "the time goes to the CPU or to I/O just before this line. If that loads data, do it ahead "
        "and in parallel, as DataLoader(num_workers=N, pin_memory=True, persistent_workers=True) "
        "does; if it logs or saves, do it less often";
    if (add_memory_verdict(use.gpu.ordinal, gaps.window, gaps.nanoseconds, finding)) {
      finding.severity = Severity::kNote;  // churn names the line to change.
      finding.fix = "keep the memory between steps, instead of freeing it and taking it again";
    }
    return finding;
  }

  Finding describe_waits(const Calls& waits, uint64_t steps, const ledger::Holder* list,
                         bool is_certain) const {
    Finding finding = finding_at(process_, waits.stack, waits.device,
                                 is_certain ? Severity::kWarning : Severity::kNote);
    const Window window{waits.first, waits.last};
    finding.cause = "waits";
    finding.figures["waits_per_step"] = ratio(waits.count, steps);
    finding.summary = fmt::format("A line waits {:.0f} times a step", ratio(waits.count, steps));
    finding.details.push_back(fmt::format(
        "It waited for the GPU {} times in {} steps, for {} in all. Each wait empties the GPU's "
        "queue.",
        waits.count, steps, format_duration(waits.duration_us * 1000)));
    if (list != nullptr) {
      finding.other_sites_label = "Once for each tensor of";
      finding.add_other_site(process_.stacks.blame(list->stack).site);
    }
    add_memory_verdict(waits.device, window, window.nanoseconds(), finding);
    const Site* site = finding.blame.site;
    finding.fix =
        site == nullptr || !site->is_python || contains(site->source, "synchronize")
            ? "wait once a step: work on one stream runs in order without it, and asynchronous "
              "copies from pinned memory do not wait"
            : "an `if` on a tensor, .item(), .cpu(), a mask as an index and a copy from the CPU "
              "each wait. Keep the values on the GPU (torch.where, clamp, torch.stack) and read "
              "them once a step; copy with non_blocking=True from pinned memory";
    return finding;
  }

  const Process& process_;
  Loops loops_;
};

}  // namespace

Findings find_stalls(const Job& job, const FindOptions& /*options*/) {
  return find_in_each_process(job, [](const Process& process) {
    Findings findings;
    if (process.gpus.empty()) return findings;
    const StallJudge judge(process);
    judge.judge_waits(findings);
    judge.judge_gaps(findings);
    return findings;
  });
}

}  // namespace vramtrace
