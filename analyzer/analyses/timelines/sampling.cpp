#include "analyzer/analyses/timelines/sampling.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>

namespace vramtrace {

namespace {

using ledger::Balance;
using Score = std::pair<uint64_t, uint64_t>;

// A stretch keeps the first moment with the best score by each of these.
constexpr size_t kTitles = 3;
std::array<Score, kTitles> scores_of(const Balance& balance) {
  return {Score{balance.live(), 1}, Score{balance.total(), balance.live() + 1},
          Score{UINT64_MAX - balance.live(), 1}};
}

bool changes_residence(const Event& event) {
  return event.op == Op::kEvict || event.op == Op::kRestore;
}

bool moves_bytes(const Event& event) {
  return event.op <= Op::kContextClose || changes_residence(event) ||
         (event.op == Op::kSample && event.metric() == Metric::kProcessBytes);
}

// Only to choose moments before the ledger reaches them. What is kept comes from the ledger.
void foresee(Balance& balance, const Event& event) {
  if (event.op == Op::kFail || changes_residence(event)) return;
  if (event.op == Op::kSample) {
    balance.unattributed = less_or_zero(event.amount, balance.accounted());
    return;
  }
  uint64_t& part = event.op >= Op::kContextOpen        ? balance.context
                   : event.memory() == Memory::kTensor ? balance.tensor
                   : event.memory() == Memory::kCache  ? balance.cache
                   : event.memory() == Memory::kPooled ? balance.pooled
                                                       : balance.direct;
  const bool adds = event.op == Op::kAlloc || event.op == Op::kContextOpen;
  part = adds ? part + event.amount : less_or_zero(part, event.amount);
}

// One device's open stretch.
struct Stretch {
  Track* track = nullptr;
  uint64_t number = 0;
  uint64_t last_event = 0;  // Of those that moved bytes, counted as the ledger counts. 0 for none.
  uint64_t last_ns = 0;
  std::array<Score, kTitles> best;
  std::array<uint64_t, kTitles> best_event{};
  std::set<uint64_t> failures;
  std::map<uint64_t, Sample> kept;  // By event.
  Balance foreseen;

  bool ends_before(const Event& event) const {
    return last_event != 0 && event.time_ns >> track->shift > number;
  }
  bool wants(uint64_t event) const {
    return std::ranges::find(best_event, event) != best_event.end() || failures.contains(event);
  }
};

// Counting every totals is too slow to do at each new high. So it looks ahead through a run of
// events for the best moments, and counts only at those.
class Sampler : public trace::Observer {
 public:
  Sampler(const Process& process, std::vector<Track>& tracks) : final_(process.state()) {
    for (Track& track : tracks) {
      stretch_of_.at(track.timeline.device) = static_cast<int>(stretches_.size());
      stretches_.push_back({&track});
    }
  }

  // Stops before the first event that belongs to a later stretch of its device.
  size_t look_ahead(std::span<const Event> events, const Ledger& ledger) override {
    const ledger::State& state = ledger.state();
    // A live trace has grown since the process was loaded.
    events =
        events.first(std::min<uint64_t>(events.size(), less_or_zero(final_.events, state.events)));
    if (Stretch* first = events.empty() ? nullptr : stretch_of(events.front());
        first != nullptr && first->ends_before(events.front())) {
      close(*first, state);
    }
    for (Stretch& stretch : stretches_)
      stretch.foreseen = state.devices[stretch.track->timeline.device].now;
    for (size_t at = 0; at < events.size(); ++at) {
      Stretch* stretch = stretch_of(events[at]);
      if (stretch == nullptr) continue;
      if (stretch->ends_before(events[at])) return at;
      score(*stretch, events[at], state.events + at + 1);
      // Only the ledger knows what that comes to.
      if (changes_residence(events[at])) return at + 1;
    }
    return events.size();
  }

  void take(const Event& event, const Ledger& ledger) override {
    const ledger::State& state = ledger.state();
    Stretch* stretch = stretch_of(event);
    if (stretch == nullptr || !stretch->wants(state.events)) return;
    std::erase_if(stretch->kept, [&](const auto& entry) { return !stretch->wants(entry.first); });
    stretch->kept[state.events] = sample(*stretch, state.now.time_ns, state);
  }

  void restore(const Ledger& before, const Ledger& restored) override {
    const ledger::State& state = restored.state();
    skip(before.state(), state);
    if (state.events > final_.events) return;
    for (Stretch& stretch : stretches_) {
      stretch.track->timeline.samples.push_back(sample(stretch, state.now.time_ns, state));
    }
  }

  void finish(const Ledger& ledger) override { skip(ledger.state(), final_); }

 private:
  Stretch* stretch_of(const Event& event) {
    if (!moves_bytes(event) || event.device >= format::kMaxDevices) return nullptr;
    const std::optional<int>& index = stretch_of_[ledger_device_of(event)];
    return index ? &stretches_[*index] : nullptr;
  }

  bool is_last_failure(const Event& event) const {
    return std::ranges::any_of(final_.failures, [&](const ledger::Failures& failures) {
      return failures.stack == event.stack && failures.last.time_ns / 1000 == event.time_ns / 1000;
    });
  }

  void score(Stretch& stretch, const Event& event, uint64_t number) const {
    stretch.number = event.time_ns >> stretch.track->shift;
    stretch.last_event = number;
    stretch.last_ns = event.time_ns;
    foresee(stretch.foreseen, event);
    const auto scores = scores_of(stretch.foreseen);
    for (size_t title = 0; title < kTitles; ++title) {
      if (scores[title] <= stretch.best[title]) continue;
      stretch.best[title] = scores[title];
      stretch.best_event[title] = number;
    }
    if (event.op == Op::kFail && stretch.failures.size() < ledger::kMaxFailures &&
        is_last_failure(event)) {
      stretch.failures.insert(number);
    }
  }

  static void close(Stretch& stretch, const ledger::State& state) {
    if (stretch.last_event == 0) return;
    if (!stretch.kept.contains(stretch.last_event)) {
      stretch.kept[stretch.last_event] = sample(stretch, stretch.last_ns, state);
    }
    for (auto& [event, kept] : stretch.kept) {
      kept.is_failure = stretch.failures.contains(event);
      stretch.track->timeline.samples.push_back(std::move(kept));
    }
    stretch = {stretch.track};
  }

  void skip(const ledger::State& state, const ledger::State& later) {
    for (Stretch& stretch : stretches_) {
      close(stretch, state);
      if (std::min(later.events, final_.events) <= state.events) continue;
      stretch.track->timeline.lost.push_back(
          {state.now.time_ns, std::min(later.now.time_ns, final_.now.time_ns)});
    }
  }

  static Sample sample(const Stretch& stretch, uint64_t time_ns, const ledger::State& state) {
    return {.time_ns = time_ns,
            .balance = state.devices[stretch.track->timeline.device].now,
            .amounts = stretch.track->columns.count(
                state, [](const ledger::StackTotals& totals) { return totals.live; })};
  }

  const ledger::State& final_;
  std::vector<Stretch> stretches_;
  std::array<std::optional<int>, ledger::kHost + 1> stretch_of_;
};

}  // namespace

void sample_events(const Process& process, std::vector<Track>& tracks) {
  Sampler sampler(process, tracks);
  try {
    process.replay(sampler);
  } catch (const std::runtime_error&) {
    sampler.finish(Ledger());  // The trace is gone, so all of it counts as lost.
  }
}

}  // namespace vramtrace
