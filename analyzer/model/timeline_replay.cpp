#include "analyzer/model/timeline_replay.h"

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

bool moves_bytes(const Event& event) {
  return event.op <= Op::kContextClose ||
         (event.op == Op::kSample && event.metric() == Metric::kProcessBytes);
}

// Only to choose moments before the ledger reaches them. What is kept comes from the ledger.
void foresee(Balance& balance, const Event& event) {
  if (event.op == Op::kFail) return;
  if (event.op == Op::kSample) {
    balance.unattributed = ledger::less_or_zero(event.amount, balance.accounted());
    return;
  }
  uint64_t& part = event.op >= Op::kContextOpen        ? balance.context
                   : event.memory() == Memory::kTensor ? balance.tensor
                   : event.memory() == Memory::kCache  ? balance.cache
                   : event.memory() == Memory::kPooled ? balance.pooled
                                                       : balance.direct;
  const bool adds = event.op == Op::kAlloc || event.op == Op::kContextOpen;
  part = adds ? part + event.amount : ledger::less_or_zero(part, event.amount);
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

  bool wants(uint64_t event) const {
    return std::ranges::find(best_event, event) != best_event.end() || failures.contains(event);
  }
};

// Counting every holder is too slow to do at each new high. So it looks ahead through a run of
// events for the best moments, and counts only at those.
class Replay {
 public:
  Replay(const Process& process, std::vector<Track>& tracks, std::optional<StepMarks>& steps)
      : final_(process.state()), steps_(steps) {
    for (Track& track : tracks) {
      stretch_of_.at(track.timeline.device) = static_cast<int>(stretches_.size());
      stretches_.push_back({&track});
    }
  }

  void take(std::span<const Event> events) {
    // A live trace has grown since the process was loaded.
    events = events.first(std::min<uint64_t>(
        events.size(), ledger::less_or_zero(final_.events, ledger_.state().events)));
    while (!events.empty()) {
      const size_t count = look_ahead(events);
      for (const Event& event : events.first(count)) apply(event);
      events = events.subspan(count);
      if (!events.empty()) close(*stretch_of(events.front()));
    }
  }

  void restore(const Ledger& restored) {
    skip_to(restored.state());
    ledger_ = restored;
    if (steps_) steps_->restore(restored.state());
    if (restored.state().events > final_.events) return;
    for (Stretch& stretch : stretches_) {
      stretch.track->timeline.samples.push_back(sample(stretch, restored.state().now.time_ns));
    }
  }

  void finish() { skip_to(final_); }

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

  // Stops before the first event that belongs to a later stretch of its device.
  size_t look_ahead(std::span<const Event> events) {
    for (Stretch& stretch : stretches_) stretch.foreseen = balance_of(stretch);
    uint64_t number = ledger_.state().events;
    for (size_t at = 0; at < events.size(); ++at) {
      ++number;
      const Event& event = events[at];
      Stretch* stretch = stretch_of(event);
      if (stretch == nullptr) continue;
      const uint64_t stretch_number = event.time_ns >> stretch->track->shift;
      if (stretch->last_event != 0 && stretch_number > stretch->number) return at;
      stretch->number = stretch_number;
      stretch->last_event = number;
      stretch->last_ns = event.time_ns;
      foresee(stretch->foreseen, event);
      const auto scores = scores_of(stretch->foreseen);
      for (size_t title = 0; title < kTitles; ++title) {
        if (scores[title] <= stretch->best[title]) continue;
        stretch->best[title] = scores[title];
        stretch->best_event[title] = number;
      }
      if (event.op == Op::kFail && stretch->failures.size() < ledger::kMaxFailures &&
          is_last_failure(event)) {
        stretch->failures.insert(number);
      }
    }
    return events.size();
  }

  void apply(const Event& event) {
    ledger_.apply(event);
    if (steps_) steps_->take(event);
    Stretch* stretch = stretch_of(event);
    if (stretch == nullptr || !stretch->wants(ledger_.state().events)) return;
    std::erase_if(stretch->kept, [&](const auto& entry) { return !stretch->wants(entry.first); });
    stretch->kept[ledger_.state().events] = sample(*stretch, ledger_.state().now.time_ns);
  }

  void close(Stretch& stretch) {
    if (stretch.last_event == 0) return;
    if (!stretch.kept.contains(stretch.last_event)) {
      stretch.kept[stretch.last_event] = sample(stretch, stretch.last_ns);
    }
    for (auto& [event, kept] : stretch.kept) {
      kept.is_failure = stretch.failures.contains(event);
      stretch.track->timeline.samples.push_back(std::move(kept));
    }
    stretch = {stretch.track};
  }

  void skip_to(const ledger::State& later) {
    const ledger::State& state = ledger_.state();
    for (Stretch& stretch : stretches_) {
      close(stretch);
      if (std::min(later.events, final_.events) <= state.events) continue;
      stretch.track->timeline.lost.push_back(
          {state.now.time_ns, std::min(later.now.time_ns, final_.now.time_ns)});
    }
  }

  const Balance& balance_of(const Stretch& stretch) const {
    return ledger_.state().devices[stretch.track->timeline.device].now;
  }

  Sample sample(const Stretch& stretch, uint64_t time_ns) const {
    return {.time_ns = time_ns,
            .balance = balance_of(stretch),
            .amounts = stretch.track->columns.count(
                ledger_.state(), [](const ledger::Holder& holder) { return holder.live; })};
  }

  const ledger::State& final_;
  std::optional<StepMarks>& steps_;
  Ledger ledger_;
  std::vector<Stretch> stretches_;
  std::array<std::optional<int>, ledger::kHost + 1> stretch_of_;
};

}  // namespace

void replay(const Process& process, std::vector<Track>& tracks, std::optional<StepMarks>& steps) {
  Replay replayer(process, tracks, steps);
  try {
    trace::read_process(process.folder,
                        {.on_events = [&](auto events) { replayer.take(events); },
                         .on_restore = [&](const Ledger& ledger) { replayer.restore(ledger); }});
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the rest counts as lost.
  }
  replayer.finish();
}

}  // namespace vramtrace
