// growth that Python's cycle collector ends again and again.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/trends.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/findings/growth/keeper_words.h"

namespace vramtrace {

namespace {

using ledger::StackTotals;

// Format 1 does not say when the collector ran. But whatever is in use during a collection moves to
// an older generation, and stays for several more.
bool leaves_stragglers(const Process& process, const StackTotals& totals) {
  const uint64_t old_age = 2 * totals.largest_loss.amount.blocks;
  if (totals.allocated.blocks < old_age) return false;
  const auto is_old = [&](const ledger::Block& block) {
    return &process.totals_of(block) == &totals && block.number + old_age < totals.allocated.blocks;
  };
  const uint64_t stragglers = std::ranges::count_if(process.ledger.live_blocks(), is_old);
  return totals.lives.usual() > old_age || stragglers >= tuning::kLoopTurns;
}

// The collector has freed its tensors from many turns of a loop at once.
bool is_sawtooth(const Process& process, const StackTotals& totals) {
  const ledger::Loss& loss = totals.largest_loss;
  if (totals.memory != Memory::kTensor || loss.amount.blocks < tuning::kMany) return false;
  // One gc.collect() after the loop is a clean-up.
  const bool went_on =
      totals.collections > 1 || totals.last().call_count > loss.newest_birth.call_count;
  if (process.format_version > 1 && (!loss.by_collector || !went_on)) return false;
  const Blame& blame = process.stacks.blame(totals.stack);
  const Window births{loss.oldest_birth, loss.newest_birth};
  const bool spans_turns = births.turns() + 1 >= tuning::kMany ||
                           (births.is_outside_models(blame) && has_company(process, blame, births));
  if (process.format_version > 1) return spans_turns;
  return (spans_turns || Window{totals.first, totals.last()}.turns() < 2) &&
         leaves_stragglers(process, totals);
}

Findings sawteeth_of(const Analysis& analysis, const Process& process) {
  const StackTotals* tallest = nullptr;
  Sites sites;
  uint64_t bytes = 0;
  for (const StackTotals& totals : process.state().stacks) {
    if (!is_sawtooth(process, totals)) continue;
    if (tallest == nullptr || totals.max_bytes > tallest->max_bytes) tallest = &totals;
    sites.push_back(process.stacks.site(totals.stack));
    bytes += totals.max_bytes;
  }
  if (bytes < tuning::kLeakBytes) return {};

  Finding finding = finding_at(process, tallest->stack, tallest->device, Severity::kWarning);
  finding.bytes = bytes;
  finding.cause = "collector";
  const Kept kept{
      .device = tallest->device, .mixed_stacks = {tallest->stack}, .blamed_stack = tallest->stack};
  finding.keeper = keeper_of(process, *analysis.job.code, kept);
  finding.site_remark = remark_on_allocation(finding.blame.site, finding.keeper);
  finding.add_other_sites("Grows with it", sites);
  const ledger::Loss& loss = tallest->largest_loss;
  const uint64_t collections = process.format_version > 1
                                   ? tallest->collections
                                   : tallest->allocated.blocks / loss.amount.blocks;
  finding.add_figure("collections", collections);
  finding.summary = fmt::format("Memory climbs by up to {} between runs of Python's collector",
                                format_size(bytes));
  finding.say(
      "It fell {}, by up to {} tensors, while Python was at {}. The collector "
      "counts objects, not GPU bytes, so it may come too late.",
      format_count(collections, "time"), loss.amount.blocks,
      format_place(process.stacks.site(loss.freeing_stack)));
  finding.fix = fix_for_cycle(finding.keeper);
  return {finding};
}

}  // namespace

Findings find_sawteeth(const Analysis& analysis) {
  return find_in_each_process(analysis, sawteeth_of);
}

}  // namespace vramtrace
