// churn: memory keeps going back to CUDA and being taken again, or failures keep being retried.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "analyzer/analyses/time_spent.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/detectors.h"

namespace vramtrace {

namespace {

// By the calls that take memory alone, since a free also waits for the GPU's queue.
bool is_costly(const TimeSpent& time, const Window& window) {
  return time.allocating_ns >=
             std::max(tuning::kCostlyNs, time.allocations * tuning::kCostlyCallNs) &&
         ratio(time.allocating_ns, window.nanoseconds() + 1) >= tuning::kCauseShare;
}

void add_time_lost(const TimeSpent& time, const Window& window, Finding& finding) {
  const uint64_t lost_ns = time.total_ns();
  finding.add_figure("seconds_in_memory_calls", to_seconds(lost_ns));
  finding.say("CUDA's calls that take and free memory cost {} of those {}.",
              format_duration(lost_ns), format_duration(window.nanoseconds()));
}

Finding describe_retries(const Process& process, const ledger::Failures& failures) {
  const bool by_cache = failures.memory == Memory::kCache;
  // A search for the largest batch, or for a convolution's algorithm, fails a few times on purpose.
  const bool recurs =
      by_cache ? failures.recovered >= tuning::kCacheRetries : failures.recovered > tuning::kMany;
  Finding finding = finding_at(process, failures.stack, failures.device,
                               recurs ? Severity::kWarning : Severity::kNote);
  finding.bytes = failures.request;
  finding.cause = "retries";
  finding.add_figure("retries", failures.recovered);
  finding.summary =
      fmt::format("{} failed and then succeeded",
                  format_count(failures.recovered, "request for memory", "requests for memory"));
  finding.say("The last was for {}, with {} live and {} idle in the cache.",
              format_size(failures.request), format_size(failures.balance.live()),
              format_size(failures.balance.idle()));
  if (by_cache) {
    finding.say(
        "Before it tries again, PyTorch waits for the GPU and gives back all of its idle cache.");
  }
  if (recurs) {
    const Window window{failures.first, failures.last};
    finding.say("The retries came within {}.", format_duration(window.nanoseconds()));
    add_time_lost(MemoryTime(process, failures.device).within(window), window, finding);
  }
  finding.fix = by_cache ? "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, pad to a few "
                           "sizes and run the largest first, or use a smaller batch"
                         : "ask for less from the start, or free memory before this line";
  return finding;
}

bool takes_what_it_frees(const ledger::StackTotals& totals, const ledger::Calls& frees) {
  return totals.device == frees.device && detail_of(totals.memory) == frees.detail;
}

const Site* heaviest_taker(const Process& process, const ledger::Calls& frees) {
  std::pair<uint64_t, uint32_t> taker;  // The most that a stack took, and that stack.
  for (const ledger::StackTotals& totals : process.state().stacks) {
    if (!takes_what_it_frees(totals, frees) || totals.allocated.bytes <= taker.first) continue;
    const uint64_t bytes = part_within(totals, {frees.first, frees.last}, totals.allocated.bytes);
    if (bytes > taker.first) taker = {bytes, totals.stack};
  }
  return process.stacks.site(taker.second);
}

// One stack's frees of memory that was taken again each time.
struct Releases {
  const ledger::Calls* frees;
  TimeSpent time;
  bool is_fault;
};

bool are_by_pytorch(const Process& process, const ledger::Calls& frees) {
  return frees.detail == detail_of(Memory::kCache) &&
         process.stacks.blame(frees.stack).is_by_pytorch();
}

// `alike` are of one device and one kind of memory.
void add_releases(const Process& process, const std::vector<const ledger::Calls*>& alike,
                  std::vector<Releases>& all) {
  Accrual taken;
  for (const ledger::StackTotals& totals : process.state().stacks) {
    if (takes_what_it_frees(totals, *alike.front())) taken.add(totals, totals.allocated.bytes);
  }
  MemoryTime memory_time(process, alike.front()->device);
  for (const ledger::Calls* frees : alike) {
    const Window window{frees->first, frees->last};
    const TimeSpent time = memory_time.within(window);
    const bool is_habit = is_much_of_the_run(process, window) &&
                          steps_in(process, window) <= frees->rounds * tuning::kStepsPerHabit;
    const bool is_fault = (is_habit && are_by_pytorch(process, *frees)) || is_costly(time, window);
    if (taken.within(window) * 2 >= frees->amount &&
        (is_fault || frees->rounds >= tuning::kPlainReleases)) {
      all.push_back({frees, time, is_fault});
    }
  }
}

Finding describe_releases(const Process& process, const Releases& releases) {
  const ledger::Calls& frees = *releases.frees;
  const Window window{frees.first, frees.last};
  const bool by_pytorch = are_by_pytorch(process, frees);
  Finding finding = finding_at(process, frees.stack, frees.device,
                               releases.is_fault ? Severity::kWarning : Severity::kNote);
  finding.bytes = frees.amount / frees.rounds;
  finding.cause = "releases";
  finding.add_figure("releases", frees.rounds);
  finding.site_remark = "releases it";
  finding.summary =
      fmt::format("{} keeps going back to CUDA and being taken again", format_size(finding.bytes));
  finding.say("That happened {} times in {}.", frees.rounds, format_duration(window.nanoseconds()));
  add_time_lost(releases.time, window, finding);
  const bool is_search = process.stacks.calls(frees.stack, Call::kConvolutionTrial);
  if (is_search)
    finding.say(
        "PyTorch empties its cache after cuDNN's search for an algorithm, which each new shape "
        "starts.");
  finding.fix =
      is_search    ? "set torch.backends.cudnn.benchmark = False, or pad or resize the inputs to a "
                     "few shapes"
      : by_pytorch ? "take torch.cuda.empty_cache() out of the loop. PyTorch reuses its cache, and "
                     "empties it by itself when a request does not fit"
      : frees.detail == detail_of(Memory::kCache)
          ? "a pool gives its memory back at every wait. Raise its "
            "cudaMemPoolAttrReleaseThreshold to what one step needs"
          : "allocate once outside the loop and reuse the buffer, or use cudaMallocAsync "
            "with a release threshold";
  return finding;
}

// A tensor that is rebuilt larger at each step fills the cache with its old blocks.
bool is_explained(const Analysis& analysis, const Process& process,
                  const ledger::Failures& failures) {
  return std::ranges::any_of(analysis.leaks, [&](const Leak& leak) {
    return leak.process == &process && leak.device() == failures.device && leak.lead().is_rebuilt &&
           leak.bytes * 2 >= failures.request;
  });
}

// Tensors that sleep give their memory back on purpose, and cannot wake unless the cache does too.
bool has_slept(const Process& process, uint16_t device) {
  return std::ranges::any_of(process.state().calls, [&](const ledger::Calls& calls) {
    return calls.op == Op::kEvict && calls.device == device;
  });
}

Findings churn_of(const Analysis& analysis, const Process& process) {
  Findings findings;
  std::set<const Site*> retrying;
  for (const ledger::Failures& failures : process.state().failures) {
    if (failures.recovered == 0) continue;
    retrying.insert(process.stacks.line(failures.stack));
    if (!is_explained(analysis, process, failures))
      findings.push_back(describe_retries(process, failures));
  }
  std::map<std::pair<uint16_t, uint8_t>, std::vector<const ledger::Calls*>> by_memory;
  for (const ledger::Calls& frees : process.state().calls) {
    // What cudaFreeAsync frees stays in its pool.
    if (frees.op != Op::kFree || frees.rounds < tuning::kMany ||
        static_cast<Memory>(frees.detail) == Memory::kPooled) {
      continue;
    }
    // PyTorch empties its cache before it captures a graph.
    const Blame& blame = process.stacks.blame(frees.stack);
    if (blame.site != nullptr && blame.purpose.phase != Phase::kCapture &&
        !retrying.contains(blame.lines.first)) {
      by_memory[{frees.device, frees.detail}].push_back(&frees);
    }
  }
  std::vector<Releases> all;
  for (const auto& [memory, alike] : by_memory) {
    if (!has_slept(process, memory.first)) add_releases(process, alike, all);
  }
  std::ranges::sort(all, {},
                    [](const Releases& one) { return std::pair(!one.is_fault, one.frees); });
  // Each takes a pass over every stack, and no report shows more.
  constexpr size_t kMostTakers = 32;
  for (size_t at = 0; at < all.size(); ++at) {
    Finding& finding = findings.emplace_back(describe_releases(process, all[at]));
    if (at < kMostTakers)
      finding.add_other_sites("Takes it again", {heaviest_taker(process, *all[at].frees)});
  }
  return findings;
}

}  // namespace

Findings find_churn(const Analysis& analysis) { return find_in_each_process(analysis, churn_of); }

}  // namespace vramtrace
