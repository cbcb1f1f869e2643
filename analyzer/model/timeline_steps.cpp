#include "analyzer/model/timeline_steps.h"

#include <algorithm>

namespace vramtrace {

StepMarks::StepMarks(const Process& process, const Activity& marker, uint64_t events_per_step,
                     size_t limit)
    : marker_(marker), events_per_step_(events_per_step), limit_(limit), stride_(events_per_step) {
  if (marker.holder != nullptr) holder_ = marker.holder - process.state().holders.data();
  while (marker.count / stride_ > limit) stride_ *= 10;
}

bool StepMarks::is_marker(Op op, uint32_t stack, uint16_t device, uint8_t detail) const {
  if (stack != marker_.stack || op != marker_.op) return false;
  if (marker_.holder == nullptr)
    return device == marker_.device && detail == detail_of(marker_.work);
  return detail == detail_of(marker_.holder->memory) &&
         (device == marker_.device || marker_.holder->memory == Memory::kPinned);
}

void StepMarks::take(const Event& event) {
  if (!is_marker(event.op, event.stack, event.device, event.detail)) return;
  if (++count_ % stride_ == 0) seen_.push_back({count_, event.time_ns});
}

void StepMarks::restore(const ledger::State& state) {
  count_ = 0;
  if (marker_.holder != nullptr && holder_ < state.holders.size()) {
    count_ = state.holders[holder_].allocated.blocks;
  }
  for (const ledger::Calls& calls : state.calls) {
    if (is_marker(calls.op, calls.stack, calls.device, calls.detail)) count_ += calls.count;
  }
}

std::vector<Step> StepMarks::steps() const {
  std::vector<Step> steps = seen_;
  steps.push_back({1, marker_.first.time_ns});
  steps.push_back({marker_.count, marker_.last.time_ns});
  if (const ledger::Holder* holder = marker_.holder) {
    const size_t stride = holder->history.size() / limit_ + 1;
    for (size_t spans = stride; spans < holder->history.size(); spans += stride) {
      const uint64_t number = spans * holder->span_allocations;
      if (!seen_.empty() && number >= seen_.front().number) break;
      steps.push_back({number, holder->history[spans - 1].last.time_ns});
    }
  }
  // So far the numbers count events.
  for (Step& step : steps) step.number = std::max<uint64_t>(step.number / events_per_step_, 1);
  std::ranges::stable_sort(steps, {}, &Step::number);
  const auto repeats = std::ranges::unique(steps, {}, &Step::number);
  steps.erase(repeats.begin(), repeats.end());
  return steps;
}

}  // namespace vramtrace
