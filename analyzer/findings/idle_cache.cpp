// idle-cache: cached, pooled or pinned memory piles up while live bytes do not.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <span>

#include "analyzer/findings/per_process.h"
#include "analyzer/model/pace.h"
#include "analyzer/model/wording.h"

namespace vramtrace {

namespace {

using ledger::Holder;
using ledger::less_or_zero;

constexpr uint64_t kIdleWarningBytes = 256 * kMebibyte;
constexpr uint64_t kIdleNoteBytes = 1024 * kMebibyte;
constexpr uint64_t kLeastNewBlocks = 8;

// What a device's cache held between two readings of the clock.
struct Occupancy {
  uint64_t most_used = 0;
  uint64_t least_idle = 0;
};

Occupancy occupancy_of(const Process& process, uint16_t ordinal, uint64_t from, uint64_t to) {
  const std::vector<ledger::Point>& points = process.state().devices[ordinal].timeline.points;
  Occupancy seen{.least_idle = points.empty() ? 0 : UINT64_MAX};
  for (size_t at = 0; at < points.size() && (at == 0 || points[at].clock <= to); ++at) {
    if (at + 1 < points.size() && points[at + 1].clock < from) continue;
    seen.most_used = std::max(seen.most_used, points[at].peak.tensor + points[at].peak.pooled);
    seen.least_idle = std::min(seen.least_idle, points[at].min_idle);
  }
  return seen;
}

// Inputs that get longer outgrow the cached blocks, which is the cache doing its job. A stack that
// takes new blocks no larger than its first ones is barred from reusing those.
bool takes_larger_blocks(const Holder& holder) {
  const auto full = std::span(holder.history).first(holder.history.size() - 1);
  const auto taken = [](std::span<const ledger::Span> spans) {
    uint64_t bytes = 0;
    for (const ledger::Span& span : spans) bytes += less_or_zero(span.top, span.floor);
    return bytes;
  };
  return taken(full.last(full.size() / 3)) > taken(full.first(full.size() / 3));
}

bool captures_graphs(const Process& process, const Window& window) {
  uint64_t captures = 0;
  for (const Activity& activity : activities_of(process)) {
    if (is_graph_capture(process.stacks.sites(activity.stack))) {
      captures = std::max(captures, count_within(activity, window));
    }
  }
  return captures >= kLeastNewBlocks / 2;
}

const char* fix_for_pile(const Blame& blame, bool graphs, bool outgrown) {
  if (blame.library != "PyTorch") {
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

// The layers of one pass through a model look like steps too, but only from inside it.
bool spans_steps(const Loops& loops, const Window& window) {
  if (!loops.within(window)) return false;
  const std::optional<Loop> main = loops.main();
  if (!main || main->sign == Loop::Sign::kRepetition) return true;
  const uint64_t start = less_or_zero(main->window.first.clock, 2 * main->step_ticks());
  const bool is_in_main =
      window.first.clock >= start && window.first.clock <= main->window.last.clock;
  return !is_in_main || count_within(main->marker, window) >= 3 * main->events_per_step;
}

// The cache took more in step after step, and far more than was ever in use.
std::optional<Finding> find_pile(const Process& process, uint16_t ordinal,
                                 const std::vector<const Holder*>& holders) {
  std::optional<Loops> loops;
  std::vector<const Holder*> piling;
  uint64_t taken = 0;
  for (const Holder* holder : holders) {
    if (holder->bursts < kLeastNewBlocks || holder->history.size() < kLeastNewBlocks ||
        holder->allocated.bytes / 3 * 2 > holder->max_bytes) {
      continue;
    }
    if (!loops) loops.emplace(process);
    if (!spans_steps(*loops, {holder->first, holder->history.back().last})) continue;
    piling.push_back(holder);
    taken += holder->max_bytes;
  }
  if (piling.empty()) return std::nullopt;

  const Holder& lead = *piling.front();
  const Window window{lead.first, lead.history.back().last};
  const uint64_t cache = process.state().devices[ordinal].max_cache;
  const uint64_t used = occupancy_of(process, ordinal, window.first.clock, UINT64_MAX).most_used;
  const uint64_t spare = std::min(less_or_zero(cache, used), taken);
  if (spare < kIdleWarningBytes || spare * 2 < taken) return std::nullopt;
  const bool graphs = captures_graphs(process, window);
  const bool outgrown = !graphs && takes_larger_blocks(lead);
  if (outgrown && spare < std::max(kIdleNoteBytes, used)) return std::nullopt;

  Finding finding =
      finding_at(process, lead.stack, ordinal, outgrown ? Severity::kNote : Severity::kWarning);
  finding.bytes = spare;
  finding.site_remark = "made the cache grow";
  for (const Holder* holder : piling)
    finding.add_other_site(process.stacks.blame(holder->stack).site);
  finding.summary = fmt::format("{} of idle cache piles up", format_size(spare));
  finding.details.push_back(fmt::format(
      "No tensor is leaking: the cache grew to {}, and at most {} of it was in use. This line took "
      "{} new blocks{}.",
      format_size(cache), format_size(used), lead.allocated.blocks,
      outgrown ? " as its requests got larger" : " instead of reusing its old ones"));
  finding.fix = fix_for_pile(finding.blame, graphs, outgrown);
  return finding;
}

// An early phase left the cache large, and the loop that followed never needed it.
std::optional<Finding> find_leftover(const Process& process, uint16_t ordinal, const Holder& lead) {
  constexpr uint64_t kLeastTicks = 100;
  const uint64_t end = process.state().now.clock;
  // A tidy job gives its pool back as it ends.
  const Occupancy late = occupancy_of(process, ordinal, end / 2, end - end / 20);
  // PyTorch gives its cache back when it needs the room; a pool was told to keep its own.
  const bool is_pytorch = process.stacks.blame(lead.stack).library == "PyTorch";
  if (end < kLeastTicks || late.least_idle < (is_pytorch ? kIdleNoteBytes : kIdleWarningBytes) ||
      late.least_idle < late.most_used * 4) {
    return std::nullopt;
  }
  Finding finding =
      finding_at(process, lead.stack, ordinal, is_pytorch ? Severity::kNote : Severity::kWarning);
  finding.bytes = late.least_idle;
  finding.site_remark = is_pytorch ? "made the cache grow" : "made the pool grow";
  finding.summary = fmt::format("{} stays idle in {}", format_size(late.least_idle),
                                is_pytorch ? "PyTorch's cache" : "a memory pool");
  finding.details.push_back(fmt::format(
      "It was freed, but not given back. The second half of the run used at most {} of it, and "
      "other processes cannot have the rest.",
      format_size(late.most_used)));
  finding.fix = is_pytorch ? "call torch.cuda.empty_cache() once, after the phase that needed it"
                           : "call cudaMemPoolTrimTo after the phase that needed it, or lower the "
                             "pool's cudaMemPoolAttrReleaseThreshold";
  return finding;
}

// PyTorch's pinned tensors are out of sight, so their blocks must tell. Buffers that are in use
// together repeat their sizes; a staging buffer leaves one block in each size class.
std::optional<Finding> find_pinned_classes(const Process& process, const Holder& holder) {
  constexpr size_t kLeastClasses = 4;
  const uint64_t kept = process.ledger.at_end(holder).bytes;
  if (kept < kIdleWarningBytes || holder.span_allocations > 1 ||
      process.stacks.blame(holder.stack).library != "PyTorch") {
    return std::nullopt;
  }
  std::multiset<uint64_t> sizes;
  for (const ledger::Span& span : holder.history) {
    const uint64_t size = less_or_zero(span.top, span.floor);
    if (size >= 8 * kMebibyte) sizes.insert(size);
  }
  const std::set<uint64_t> classes(sizes.begin(), sizes.end());
  if (classes.size() < kLeastClasses || sizes.size() > classes.size() + 1 ||
      !std::ranges::all_of(classes, std::has_single_bit<uint64_t>)) {
    return std::nullopt;
  }
  Finding finding = finding_at(process, holder.stack, ledger::kHost, Severity::kWarning);
  finding.bytes = kept;
  finding.summary = fmt::format("{} of pinned host memory piles up", format_size(kept));
  finding.details.push_back(fmt::format(
      "PyTorch rounds a pinned buffer up to a power of two, and keeps it locked for that size "
      "alone. This line took {} sizes, from {} to {}. Whether a tensor still uses them cannot be "
      "seen.",
      classes.size(), format_size(*classes.begin()), format_size(*classes.rbegin())));
  finding.fix = "copy through one pinned buffer of a fixed size, in pieces if need be";
  return finding;
}

Findings idle_caches_of(const Process& process) {
  Findings findings;
  const auto add = [&](std::optional<Finding> finding) {
    if (finding) findings.push_back(std::move(*finding));
    return finding.has_value();
  };
  std::map<uint16_t, std::vector<const Holder*>> caches;
  for (const Holder& holder : process.state().holders) {
    if (holder.memory == Memory::kCache) caches[holder.device].push_back(&holder);
    if (holder.memory == Memory::kPinned) add(find_pinned_classes(process, holder));
  }
  for (auto& [ordinal, holders] : caches) {
    std::ranges::stable_sort(holders, std::greater(), &Holder::max_bytes);
    if (!add(find_pile(process, ordinal, holders))) {
      add(find_leftover(process, ordinal, *holders.front()));
    }
  }
  return findings;
}

}  // namespace

Findings find_idle_caches(const Job& job, const FindOptions& /*options*/) {
  return find_in_each_process(job, idle_caches_of);
}

}  // namespace vramtrace
