// idle-cache: cached, pooled or pinned memory piles up while live bytes do not.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <span>

#include "analyzer/analyses/steps.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/detectors.h"

namespace vramtrace {

namespace {

using ledger::StackTotals;

// What a device's cache held between two call counts.
struct Occupancy {
  uint64_t most_used = 0;
  uint64_t least_idle = 0;
};

Occupancy occupancy_of(const Process& process, uint16_t ordinal, uint64_t from, uint64_t to) {
  const std::vector<ledger::Point>& points = process.device(ordinal).timeline.points;
  Occupancy seen{.least_idle = points.empty() ? 0 : UINT64_MAX};
  for (size_t at = 0; at < points.size() && (at == 0 || points[at].call_count <= to); ++at) {
    if (at + 1 < points.size() && points[at + 1].call_count < from) continue;
    seen.most_used = std::max(seen.most_used, points[at].peak.tensor + points[at].peak.pooled);
    seen.least_idle = std::min(seen.least_idle, points[at].min_idle);
  }
  return seen;
}

// Inputs that get longer outgrow the cached blocks, which is the cache doing its job. A stack that
// takes new blocks no larger than its first ones is barred from reusing those.
bool takes_larger_blocks(const StackTotals& totals) {
  const auto full = std::span(totals.history).first(totals.history.size() - 1);
  const auto taken = [](std::span<const ledger::Span> spans) {
    uint64_t bytes = 0;
    for (const ledger::Span& span : spans) bytes += less_or_zero(span.top, span.floor);
    return bytes;
  };
  return taken(full.last(full.size() / 2)) > taken(full.first(full.size() / 2));
}

const char* fix_for_pile(const Process& process, const Blame& blame, bool graphs, bool outgrown) {
  if (!blame.is_by_pytorch()) {
    if (process.has_own_pool()) return "make the pool reuse its free blocks before it grows";
    return "use one pool and one stream for these requests, or trim the pool (cudaMemPoolTrimTo)";
  }
  if (graphs) {
    return "each CUDA graph has a private pool. Give them all one, with "
           "torch.cuda.graph(g, pool=torch.cuda.graph_pool_handle()) made once, and capture the "
           "largest first";
  }
  return outgrown ? "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or run the largest "
                    "input first"
                  : "PyTorch reuses a block only on the stream that it was made for. If this runs "
                    "on a new torch.cuda.Stream() or in a new memory pool each time, make one and "
                    "reuse it";
}

// The layers of one pass through a model take new blocks one after another too, and so does a list.
bool takes_blocks_in_a_loop(const Process& process, const StackTotals& totals) {
  if (totals.allocated.blocks < tuning::kOften || totals.history.size() < tuning::kOften ||
      ratio(totals.allocated.bytes, totals.max_bytes) > tuning::kOutlives) {
    return false;
  }
  const Window window{totals.first, totals.last()};
  if (window.turns() > 0) return window.turns() >= tuning::kLoopTurns;
  return window.is_outside_models(process.stacks.blame(totals.stack)) &&
         process.has_activity([&](const Activity& activity) {
           return activity.makes_temporaries() && activity.spans(window.middle());
         });
}

// The cache took more in step after step, and far more than was ever in use.
std::optional<Finding> find_pile(const Process& process, uint16_t ordinal,
                                 const std::vector<const StackTotals*>& stacks) {
  std::vector<const StackTotals*> piling;
  uint64_t taken = 0;
  for (const StackTotals* totals : stacks) {
    if (!takes_blocks_in_a_loop(process, *totals)) continue;
    piling.push_back(totals);
    taken += totals->max_bytes;
  }
  if (piling.empty()) return std::nullopt;

  const StackTotals& lead = *piling.front();
  const Window window{lead.first, lead.history.back().last};
  const uint64_t cache = process.device(ordinal).max_cache;
  const uint64_t used =
      occupancy_of(process, ordinal, window.first.call_count, UINT64_MAX).most_used;
  const uint64_t spare = std::min(less_or_zero(cache, used), taken);
  if (spare < tuning::kWasteBytes || spare * 2 < taken) return std::nullopt;
  const bool graphs = process.has_activity([&](const Activity& activity) {
    return activity.count >= tuning::kLoopTurns && activity.spans(window.middle()) &&
           process.stacks.phase(activity.stack) == Phase::kCapture;
  });
  const bool outgrown = !graphs && takes_larger_blocks(lead);
  if (outgrown && spare < std::max(tuning::kHarmlessWasteBytes, used)) return std::nullopt;

  Finding finding =
      finding_at(process, lead.stack, ordinal, outgrown ? Severity::kNote : Severity::kWarning);
  finding.bytes = spare;
  finding.site_remark = "made the cache grow";
  for (const StackTotals* totals : piling)
    finding.add_other_site(process.stacks.site(totals->stack));
  finding.cause = graphs ? "graphs" : outgrown ? "outgrown" : "not-reused";
  finding.summary = fmt::format(
      "{} {}", format_size(spare),
      graphs ? "piles up in the private pools of CUDA graphs" : "of idle cache piles up");
  finding.say(
      "The cache grew to {}, and at most {} of it was in use. This line took {} new blocks{}.",
      format_size(cache), format_size(used), lead.allocated.blocks,
      outgrown ? " as its requests got larger" : " instead of reusing its old ones");
  finding.fix = fix_for_pile(process, finding.blame, graphs, outgrown);
  return finding;
}

// An early phase left the cache large, and the loop that followed never needed it.
std::optional<Finding> find_leftover(const Process& process, uint16_t ordinal,
                                     const StackTotals& lead) {
  const uint64_t end = process.state().now.call_count;
  // A tidy job gives its pool back as it ends.
  const Occupancy late =
      occupancy_of(process, ordinal, end / 2, end - std::min(end, tuning::kCallsOfRealWork));
  // PyTorch gives its cache back when it needs the room; a pool was told to keep its own.
  const bool is_pytorch = process.stacks.blame(lead.stack).is_by_pytorch();
  // A graph's pool holds no tensor between its replays, and is in use all the same.
  const bool is_replayed = process.device(ordinal).calls_of(Work::kGraph) >= tuning::kLoopTurns;
  const bool loop_followed = process.has_activity([&](const Activity& activity) {
    return (activity.totals != nullptr || activity.is_work()) && activity.count >= tuning::kMany &&
           activity.last.call_count > end / 2;
  });
  if (!loop_followed || is_replayed ||
      late.least_idle < (is_pytorch ? tuning::kHarmlessWasteBytes : tuning::kWasteBytes) ||
      ratio(late.least_idle, late.most_used + 1) < tuning::kLopsidedRatio) {
    return std::nullopt;
  }
  Finding finding =
      finding_at(process, lead.stack, ordinal, is_pytorch ? Severity::kNote : Severity::kWarning);
  finding.bytes = late.least_idle;
  finding.site_remark = is_pytorch ? "made the cache grow" : "made the pool grow";
  finding.summary = fmt::format("{} stays idle in {}", format_size(late.least_idle),
                                is_pytorch ? "PyTorch's cache" : "a memory pool");
  finding.say(
      "It was freed, but not given back. The second half of the run used at most {} of it, and "
      "other processes cannot have the rest.",
      format_size(late.most_used));
  finding.fix = is_pytorch ? "call torch.cuda.empty_cache() once, after the phase that needed it"
                : process.has_own_pool()
                    ? "make the pool smaller, or give its free part back to CUDA"
                    : "call cudaMemPoolTrimTo after the phase that needed it, or lower the "
                      "pool's cudaMemPoolAttrReleaseThreshold";
  return finding;
}

// PyTorch's pinned tensors are out of sight, so their blocks must tell. Buffers that are in use
// together repeat their sizes; a staging buffer leaves one block in each size class.
std::optional<Finding> find_pinned_classes(const Process& process, const StackTotals& totals) {
  const uint64_t kept = process.ledger.at_end(totals).bytes;
  if (kept < tuning::kWasteBytes || totals.span_allocations > 1 ||
      !process.stacks.blame(totals.stack).is_by_pytorch()) {
    return std::nullopt;
  }
  std::multiset<uint64_t> sizes;
  for (const ledger::Span& span : totals.history) {
    const uint64_t size = less_or_zero(span.top, span.floor);
    if (size >= tuning::kStagingBytes) sizes.insert(size);
  }
  const std::set<uint64_t> classes(sizes.begin(), sizes.end());
  if (classes.size() < tuning::kLoopTurns || sizes.size() > classes.size() + 1 ||
      !std::ranges::all_of(classes, std::has_single_bit<uint64_t>)) {
    return std::nullopt;
  }
  Finding finding = finding_at(process, totals.stack, ledger::kHost, Severity::kWarning);
  finding.bytes = kept;
  finding.summary = fmt::format("{} of pinned host memory piles up", format_size(kept));
  finding.say(
      "PyTorch rounds a pinned buffer up to a power of two, and keeps it locked for that size "
      "alone. This line took {} sizes, from {} to {}. Whether a tensor still uses them cannot be "
      "seen.",
      classes.size(), format_size(*classes.begin()), format_size(*classes.rbegin()));
  finding.fix = "copy through one pinned buffer of a fixed size, in pieces if need be";
  return finding;
}

Findings idle_caches_of(const Analysis& /*analysis*/, const Process& process) {
  Findings findings;
  std::map<uint16_t, std::vector<const StackTotals*>> caches;
  for (const StackTotals& totals : process.state().stacks) {
    if (totals.memory == Memory::kCache) caches[totals.device].push_back(&totals);
    if (totals.memory != Memory::kPinned) continue;
    if (auto found = find_pinned_classes(process, totals)) findings.push_back(std::move(*found));
  }
  for (auto& [ordinal, stacks] : caches) {
    std::ranges::stable_sort(stacks, std::greater(), &StackTotals::max_bytes);
    std::optional<Finding> found = find_pile(process, ordinal, stacks);
    if (!found) found = find_leftover(process, ordinal, *stacks.front());
    if (found) findings.push_back(std::move(*found));
  }
  return findings;
}

}  // namespace

Findings find_idle_caches(const Analysis& analysis) {
  Findings findings = find_in_each_process(analysis, idle_caches_of);
  // What a line leaks, or keeps outgrowing, explains the cache that it makes grow.
  std::erase_if(findings, [&](const Finding& finding) {
    return std::ranges::any_of(analysis.leaks, [&](const Leak& leak) {
      return (leak.is_certain || leak.lead().is_rebuilt) && leak.device() != ledger::kHost &&
             (leak.lead().blame->lines == finding.blame.lines ||
              std::ranges::count(finding.other_sites, leak.lead().blame->site) > 0);
    });
  });
  return findings;
}

}  // namespace vramtrace
