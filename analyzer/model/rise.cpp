#include "analyzer/model/rise.h"

#include <algorithm>

#include <span>
#include <vector>
#include "analyzer/model/numbers.h"

namespace vramtrace {

namespace {

using ledger::less_or_zero;
using ledger::Span;

// A run that ends inside a cycle shows a step or two that mean nothing.
constexpr size_t kLeastSteps = 5;

// The spans in which the floor is higher than in the one before, back to the first long flat.
std::vector<size_t> last_steps(const std::vector<uint64_t>& floor) {
  const size_t longest_flat = floor.size() / kLeastSteps + 1;
  std::vector<size_t> steps;
  for (size_t at = floor.size() - 1; at > 0; --at) {
    if (!steps.empty() && steps.back() - at > longest_flat) break;
    if (floor[at] > floor[at - 1]) steps.push_back(at);
  }
  std::ranges::reverse(steps);
  return steps;
}

// The last span may be only part of a cycle, whose temporaries then pass for floor.
void limit_last_step(std::vector<uint64_t>& floor, const std::vector<size_t>& steps) {
  uint64_t largest = 0;
  for (const size_t at : steps) {
    if (at + 1 < floor.size()) largest = std::max(largest, floor[at] - floor[at - 1]);
  }
  const uint64_t before = floor[floor.size() - 2];
  if ((floor.back() - before) / 2 > largest) floor.back() = before + largest;
}

// The holder has been about as high before and came down again, as a key-value cache does.
bool is_one_more_tooth(const std::vector<Span>& spans, size_t start, uint64_t base,
                       uint64_t reached) {
  if (start * 4 < spans.size()) return false;
  uint64_t earlier = 0;
  for (const Span& span : std::span(spans).first(start)) earlier = std::max(earlier, span.top);
  // What one cycle allocates and frees again, in the rise as before it, is no tooth.
  const uint64_t cycle =
      less_or_zero(std::max(spans.back().top, spans[spans.size() - 2].top), reached);
  return less_or_zero(earlier, base + cycle) >= (reached - base) / 4;
}

uint64_t patience_of(std::span<const Span> window, uint64_t rises) {
  const uint64_t length = less_or_zero(window.back().last.clock, window.front().last.clock);
  uint64_t patience = std::max(3 * length / rises, length / 10);
  uint64_t longest_gap = 0;
  uint64_t last_gap = 0;
  for (size_t at = 1; at < window.size(); ++at) {
    last_gap = less_or_zero(window[at].last.clock, window[at - 1].last.clock);
    longest_gap = std::max(longest_gap, last_gap);
  }
  // A leak in each epoch's validation pauses and resumes. A cache that is filling up only slows.
  if (last_gap * 4 <= longest_gap) patience = std::max(patience, longest_gap + longest_gap / 2);
  return patience;
}

}  // namespace

std::optional<Rise> find_rise(const ledger::Holder& holder) {
  const std::vector<Span>& spans = holder.history;
  if (spans.size() <= kLeastSteps) return std::nullopt;
  std::vector<uint64_t> floor(spans.size(), spans.back().floor);
  for (size_t at = spans.size() - 1; at-- > 0;)
    floor[at] = std::min(spans[at].floor, floor[at + 1]);

  const std::vector<size_t> steps = last_steps(floor);
  if (steps.size() < kLeastSteps) return std::nullopt;
  const size_t start = steps.front() - 1;
  const size_t flat_at_end = spans.size() - 1 - steps.back();
  const size_t covered = steps.back() - start;
  if (flat_at_end * steps.size() > covered + covered / 2) return std::nullopt;
  limit_last_step(floor, steps);
  if (is_one_more_tooth(spans, start, floor[start], floor.back())) return std::nullopt;

  const Span& first = spans[start];
  const Span& last = spans.back();
  // The rise began inside the first span, so the counts are taken from before it.
  const Span before = start > 0 ? spans[start - 1] : Span{.last = holder.first};
  Rise rise{.start = start > 0 && holder.span_allocations == 1 ? first.last : before.last,
            .end = last.last,
            .base = floor[start],
            .rises = std::max<uint64_t>(steps.size() + 1, last.highs - before.highs),
            .bursts = last.bursts - before.bursts};
  rise.start.clock = std::min(rise.start.clock, rise.end.clock);
  // No later allocation shows how much of the last span stayed. Take it that as much did as usual.
  const uint64_t climbed = floor.back() - rise.base;
  const uint64_t allocations = covered * holder.span_allocations;
  const uint64_t usual =
      to_count(static_cast<double>(climbed) * static_cast<double>(holder.last_span_allocations) /
               static_cast<double>(std::max<uint64_t>(allocations, 1)));
  rise.bytes = std::min(climbed + usual, less_or_zero(last.top, rise.base));
  const uint64_t blocks = less_or_zero(last.floor_blocks, first.floor_blocks);
  rise.blocks = blocks + (blocks * holder.last_span_allocations + allocations / 2) /
                             std::max<uint64_t>(allocations, 1);
  // Several temporaries of one cycle each set a new high.
  if (rise.blocks >= kLeastSteps) rise.rises = std::min(rise.rises, rise.blocks);
  rise.patience = patience_of(std::span(spans).subspan(start), rise.rises);
  return rise;
}

}  // namespace vramtrace
