// A job that frees many tensors at once on purpose does it at a line of its own, which runs only
// then, and comes down to the same floor. The collector runs wherever Python happens to be, and
// leaves a little more behind each time.
#include "analyzer/findings/sawtooth.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/findings/per_process.h"
#include "analyzer/model/loop.h"
#include "analyzer/model/wording.h"
#include "analyzer/trace/text.h"

namespace vramtrace {

namespace {

using ledger::Holder;

constexpr uint64_t kLeastToothBytes = 64 * kMebibyte;
constexpr uint64_t kLeastToothBlocks = 10;

// Whether the job allocates at that very Python frame about as often as the holder does.
bool runs_in_every_step(const Process& process, uint32_t frame, const Holder& holder) {
  return std::ranges::any_of(process.state().holders, [&](const Holder& other) {
    return process.records->stacks[other.stack].python == frame &&
           other.allocated.blocks * 2 >= holder.allocated.blocks;
  });
}

// Whatever is in use during a collection moves to an older generation, which is collected seldom.
bool leaves_survivors(const Holder& holder) {
  // A span that is shorter than a tooth shows a trough only where the floor falls.
  const bool has_whole_teeth = holder.span_allocations >= 4 * holder.drains.last_crest.blocks;
  std::optional<uint32_t> trough;
  int higher = 0;
  int lower = 0;
  for (size_t at = 1; at < holder.history.size(); ++at) {
    const ledger::Span& span = holder.history[at];
    if (!has_whole_teeth && span.floor * 2 >= holder.history[at - 1].floor) continue;
    if (trough && span.floor_blocks != *trough) ++(span.floor_blocks > *trough ? higher : lower);
    trough = span.floor_blocks;
  }
  return higher >= 2 && higher >= 2 * lower;
}

// Assigning to a variable frees its old value, which may be a whole list or graph.
bool may_free_on_purpose(const Site& site) {
  return site.source.empty() || contains_any(site.source, {" if ", "del ", "clear(", "backward("});
}

bool is_freed_by_collector(const Process& process, const Holder& holder) {
  const ledger::Drains& drains = holder.drains;
  const trace::Stack& releaser = process.records->stacks[drains.last_stack];
  const Site* site = process.stacks.blame(drains.last_stack).site;
  if (releaser.python == 0 || releaser.backward != 0 || site == nullptr) return false;
  if (may_free_on_purpose(*site)) return false;
  return (drains.stack_changes >= 3 && drains.stack_changes * 4 >= drains.count) ||
         runs_in_every_step(process, releaser.python, holder) || leaves_survivors(holder);
}

Findings sawteeth_of(const Process& process) {
  const Holder* tallest = nullptr;
  Sites sites;
  uint64_t bytes = 0;
  std::optional<Loops> loops;
  for (const Holder& holder : process.state().holders) {
    const ledger::Drains& drains = holder.drains;
    if (holder.memory != Memory::kTensor || drains.count < 2 || holder.history.empty() ||
        holder.allocated.blocks < drains.count * kLeastToothBlocks ||
        drains.last_crest.blocks < kLeastToothBlocks || !is_freed_by_collector(process, holder)) {
      continue;
    }
    // The layers of a model rise and fall within each step.
    if (!loops) loops.emplace(process);
    const std::optional<Loop> loop = loops->within({holder.first, holder.history.back().last});
    if (!loop || loop->steps < drains.count * 3) continue;
    if (tallest == nullptr || holder.max_bytes > tallest->max_bytes) tallest = &holder;
    sites.push_back(process.stacks.blame(holder.stack).site);
    bytes += holder.max_bytes;
  }
  if (bytes < kLeastToothBytes) return {};

  Finding finding = finding_at(process, tallest->stack, tallest->device, Severity::kWarning);
  finding.bytes = bytes;
  finding.cause = "collector";
  finding.site_remark = "allocated here, kept elsewhere";
  finding.other_sites_label = "Grows with it";
  for (const Site* site : sites) finding.add_other_site(site);
  finding.figures["collections"] = static_cast<double>(tallest->drains.count);
  finding.summary = fmt::format("Memory climbs by up to {} between runs of Python's collector",
                                format_size(bytes));
  finding.details.push_back(
      fmt::format("It fell {} times, last by {} tensors while Python was at {}. The collector "
                  "counts objects, not GPU bytes, so it may come too late.",
                  tallest->drains.count, tallest->drains.last_crest.blocks,
                  format_place(process.stacks.blame(tallest->drains.last_stack).site)));
  finding.fix =
      "break the reference cycle that holds these tensors, such as an object that keeps its own "
      "bound method, a closure or an exception. "
      "torch.utils.viz._cycles.warn_tensor_cycles() shows it";
  return {finding};
}

}  // namespace

Findings find_sawteeth(const Job& job) { return find_in_each_process(job, sawteeth_of); }

}  // namespace vramtrace
