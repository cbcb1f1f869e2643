// A tensor that is replaced by a larger one again and again, as by torch.cat. None of its blocks
// lasts, so the evidence is its stack's history.
#include <algorithm>
#include <span>
#include <vector>

#include "analyzer/analyses/trends.h"
#include "analyzer/analyses/tuning.h"

namespace vramtrace {

namespace {

using ledger::Span;

// Inputs that get longer make the model's temporaries grow too. What is computed from a growing
// tensor grows as well, so outside the model that counts only when no torch.cat was seen.
bool follows_the_input(const Process& process, const Trend& trend) {
  const bool is_joined = is_join(*process.records, trend.totals->stack);
  const uint64_t block_bytes = trend.bytes / std::max<uint64_t>(trend.blocks, 1);
  return process.has_activity([&](const Activity& other) {
    if (other.totals == nullptr || other.totals == trend.totals ||
        !other.spans(trend.window().middle()))
      return false;
    const std::vector<Span>& spans = other.totals->history;
    const bool is_temporary = spans.back().floor * 2 < spans.back().top;
    // A line's first call may also take workspaces that last.
    const Span& early = spans[std::min<size_t>(tuning::kLoopTurns, spans.size() / 4)];
    const uint64_t growth = less_or_zero(spans.back().top, early.top);
    if (ratio(growth, block_bytes) <= tuning::kCauseShare || growth * 2 < spans.back().top)
      return false;
    const bool is_in_model = process.stacks.phase(other.stack) == Phase::kForward;
    if (is_joined) return is_in_model && is_temporary && trend.phase() != Phase::kForward;
    return is_temporary || (process.format_version > 1 && trend.totals->memory == Memory::kTensor);
  });
}

// The join that ran out of memory is one more turn, which the history lacks.
std::optional<Span> failed_join(const Process& process, const ledger::StackTotals& totals) {
  if (totals.span_allocations > 1 || !is_join(*process.records, totals.stack)) return std::nullopt;
  for (const ledger::Failures& failures : process.state().failures) {
    if (failures.memory != Memory::kTensor || failures.last_recovered ||
        failures.last.time_ns < totals.last().time_ns ||
        process.records->stacks[failures.stack].python !=
            process.records->stacks[totals.stack].python)
      continue;
    for (const ledger::Holding& held : failures.snapshot.holdings) {
      if (&process.totals_of(held) == &totals && failures.request > held.amount.bytes)
        return Span{failures.last, held.amount.bytes, held.amount.bytes + failures.request};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Trend> rebuilt_trend(const Process& process, const ledger::StackTotals& totals,
                                   const Survivors* newest) {
  if (totals.memory == Memory::kCache || totals.lives.freed == 0) return std::nullopt;
  std::vector<Span> spans = totals.history;
  const std::optional<Span> failed = failed_join(process, totals);
  if (failed) spans.push_back(*failed);
  // Large results, such as logits, fill a GPU in fewer turns than make a loop.
  const uint64_t least_turns = failed ? 2 : tuning::kLoopTurns;
  if (spans.size() <= least_turns) return std::nullopt;
  // The allocator's rounding can hide the rise of one span, but not of two.
  size_t start = spans.size() - 1;
  while (start > 0 && spans[start > 1 ? start - 2 : 0].floor < spans[start].floor) --start;
  if (start > 0 && spans[start - 1].floor < spans[start].floor) --start;
  const uint64_t base = spans[start].floor;
  const uint64_t reached = spans.back().floor;
  // A tensor that has been as large before is reset now and then.
  const bool is_tooth = std::ranges::any_of(std::span(spans).first(start), [&](const Span& span) {
    return ratio(less_or_zero(span.floor, base), reached - base) > tuning::kLargeShare;
  });
  if (reached <= base || spans.size() - start <= least_turns || is_tooth) return std::nullopt;

  Trend trend{.totals = &totals, .blame = &process.stacks.blame(totals.stack), .is_rebuilt = true};
  uint64_t held = 0;
  for (size_t at = 0; newest != nullptr && at < newest->blocks.size(); ++at)
    held += newest->blocks[at].bytes;
  // The last span may be only a part of a turn, whose temporaries then pass for its floor.
  trend.bytes = less_or_zero(newest != nullptr ? held : spans[spans.size() - 2].floor, base);
  trend.blocks = newest != nullptr ? newest->blocks.size() : 0;
  const auto index = static_cast<uint32_t>(&totals - process.state().stacks.data());
  for (size_t at = start; at < spans.size(); ++at) {
    const uint64_t next = at + 1 < spans.size() ? spans[at + 1].floor : trend.bytes + base;
    const ledger::Moment birth = totals.span_allocations == 1 ? spans[at].last
                                 : at > 0                     ? spans[at - 1].last
                                                              : totals.first;
    const uint64_t number =
        totals.span_allocations == 1 ? at + 1 : std::max<uint64_t>(at * totals.span_allocations, 1);
    trend.generations.push_back(
        {birth, index, static_cast<uint32_t>(number), less_or_zero(next, spans[at].floor), 1});
  }
  if (totals.span_allocations > 1) {
    trend.generations.push_back(
        {spans.back().last, index, static_cast<uint32_t>(totals.allocated.blocks), 0, 1});
  }
  // One pass through a model, or the filling of a list, also raises a stack's floor many times.
  const Window window = trend.window();
  trend.has_marks = window.turns() > 0;
  const bool is_one_turn =
      trend.has_marks ? window.turns() < least_turns : !window.is_outside_models(*trend.blame);
  if (is_one_turn || trend.blocks * 2 > totals.allocated.blocks ||
      follows_the_input(process, trend))
    return std::nullopt;
  return trend;
}

}  // namespace vramtrace
