#include "proto/ledger/turns.h"

#include <algorithm>

namespace vramtrace::ledger {

namespace {

// The first of `markers` leads the turn. Another takes over when it comes round with no new marker
// in between, as when the job has moved on to another loop; its earlier turns count then. A layer
// that is shared, such as an activation, always has a new one in between.
uint32_t reach(std::vector<Marker>& markers, uint64_t key) {
  const auto count = static_cast<uint32_t>(markers.size());
  const auto known = std::ranges::find(markers, key, &Marker::key);
  if (known == markers.end()) {
    if (count < kMaxMarkers) markers.push_back({key, 1, count + 1});
    return count == 0 ? 1 : 0;
  }
  const bool leads = known == markers.begin();
  if (!leads && known->markers_then != count) {
    *known = {key, known->times + 1, count};
    return 0;
  }
  const uint32_t turns = leads ? 1 : 1 + known->times;
  markers.assign({{key, 1, 1}});
  return turns;
}

uint32_t begin(Turns& turns, uint32_t count, uint32_t& number, uint64_t time_ns) {
  number += count;
  const auto is_between = [&](const Turn& turn) {
    return turn.number > 1 && turn.number % (1U << turns.shift) != 0;
  };
  if (count == 0 || is_between({number})) return count;
  if (turns.beginnings.size() == kMaxPoints && turns.shift < 31) {
    ++turns.shift;
    std::erase_if(turns.beginnings, is_between);
  }
  if (turns.beginnings.size() < kMaxPoints) turns.beginnings.push_back({number, time_ns});
  return count;
}

void add_model_call(State& state, uint64_t address) {
  ++state.now.model_calls;
  const auto known = std::ranges::find(state.models, address, &Model::address);
  if (known != state.models.end()) {
    known->last = state.now;
  } else if (state.models.size() < kMaxModels) {
    state.models.push_back({address, state.now, state.now});
  }
}

}  // namespace

uint32_t add_mark(State& state, const Event& mark) {
  Moment& now = state.now;
  if (mark.mark() == Mark::kBackwardEnd || mark.mark() == Mark::kStep) ++state.finished_steps;
  if (mark.mark() == Mark::kBackward) state.awaits_backward = false;
  if (mark.mark() == Mark::kStep) {
    state.job_marks_steps = true;
    return begin(state.steps, 1, now.step, now.time_ns);
  }
  if (mark.mark() == Mark::kBackward && !state.job_marks_steps) {
    return begin(state.steps, reach(state.steps.markers, mark.stack), now.step, now.time_ns);
  }
  if (mark.mark() == Mark::kModelUse) {
    const auto used = std::ranges::find(state.models, mark.address, &Model::address);
    if (used != state.models.end()) used->last = now;
  }
  if (mark.mark() != Mark::kModelCall) return 0;
  state.awaits_backward |= (mark.flags & kNoGradients) == 0;
  const uint32_t passes =
      begin(state.passes, reach(state.passes.markers, mark.address), now.pass, now.time_ns);
  add_model_call(state, mark.address);
  return passes;
}

}  // namespace vramtrace::ledger
