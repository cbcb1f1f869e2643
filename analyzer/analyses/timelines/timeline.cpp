#include "analyzer/analyses/timelines/timeline.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "analyzer/analyses/steps.h"
#include "analyzer/analyses/timelines/sampling.h"

namespace vramtrace {

namespace {

using ledger::Balance;
using Detail = Sample::Detail;

constexpr uint32_t kFinestShift = 10;  // A trace keeps whole microseconds.

// The finest that leaves at most `limit` stretches in which anything happened.
uint32_t shift_for(const ledger::Timeline& coarse, size_t limit) {
  uint32_t shift = coarse.shift;
  for (size_t count = coarse.points.size(); count * 2 <= limit && shift > kFinestShift;
       count *= 2) {
    --shift;
  }
  for (; shift >= coarse.shift && shift < 63; ++shift) {
    size_t count = 0;
    uint64_t last = UINT64_MAX;
    for (const ledger::Point& point : coarse.points) {
      count += std::exchange(last, point.time_ns >> shift) != point.time_ns >> shift ? 1 : 0;
    }
    if (count <= limit) break;
  }
  return shift;
}

// The ledger has only two figures for some moments. The difference from `near` is taken to be in
// tensors and the cache, which is what usually moves.
Balance infer(Balance near, uint64_t live, uint64_t total) {
  near.direct = std::min(near.direct + near.pooled, live);
  near.pooled = 0;
  if (near.tensor == 0) near.direct = live;
  near.tensor = live - near.direct;
  uint64_t rest = less_or_zero(total, live);
  near.context = std::min(near.context, rest);
  rest -= near.context;
  if (near.unattributed || near.cache == 0) {
    near.unattributed = near.cache == 0 ? rest : std::min(*near.unattributed, rest);
  }
  near.cache = near.tensor + rest - near.unattributed.value_or(0);
  return near;
}

// The ledger's own timeline covers the whole run, whatever was dropped.
void add_from_ledger(const ledger::Timeline& coarse, TimeRange range,
                     std::vector<Sample>& samples) {
  const auto add = [&](uint64_t time_ns, Detail detail, const Balance& balance) {
    samples.push_back({std::clamp(time_ns, range.from_ns, range.to_ns), detail, balance});
  };
  for (size_t at = 0; at < coarse.points.size(); ++at) {
    const ledger::Point& point = coarse.points[at];
    const uint64_t end_ns = point.time_ns | ((uint64_t{1} << coarse.shift) - 1);
    if (end_ns < range.from_ns || point.time_ns > range.to_ns) continue;
    if (point.time_ns >= range.from_ns) add(point.time_ns, Detail::kParts, point.peak);
    Balance held = point.peak;
    if (point.max_total > point.peak.total()) {
      held = infer(point.peak, std::min(point.peak.live(), point.last_live), point.max_total);
      add(point.time_ns + (end_ns - point.time_ns) / 2, Detail::kTotals, held);
    }
    const bool next_follows =
        at + 1 < coarse.points.size() &&
        coarse.points[at + 1].time_ns >> coarse.shift == (point.time_ns >> coarse.shift) + 1;
    if (!next_follows && end_ns <= range.to_ns &&
        (point.last_live != held.live() || point.last_total != held.total())) {
      add(end_ns, Detail::kTotals, infer(point.peak, point.last_live, point.last_total));
    }
  }
}

// Evenly spread, and of the kind that the main loop counts.
std::vector<ledger::Turn> steps_of(const Process& process, size_t limit) {
  std::vector<ledger::Turn> steps;
  const std::optional<Loop> loop = main_loop_of(process);
  if (!loop) return steps;
  const auto& all = (loop->trains ? process.state().steps : process.state().passes).beginnings;
  for (size_t at = 0; at < all.size(); at += all.size() / limit + 1) steps.push_back(all[at]);
  if (!process.state().job_marks_steps) return steps;
  const uint32_t earlier = steps_before_marks(process.state());
  for (ledger::Turn& step : steps) step.number = less_or_zero(step.number, earlier) + 1;
  steps.erase(std::ranges::unique(steps, {}, &ledger::Turn::number).begin(), steps.end());
  return steps;
}

// These are the very accounts that the other reports show.
void add_peak_and_end(const Process& process, Track& track) {
  const Ledger& ledger = process.ledger;
  const ledger::State& state = process.state();
  const ledger::Device& device = state.devices[track.timeline.device];
  std::vector<Sample>& samples = track.timeline.samples;
  const auto put = [&](uint64_t time_ns, const Balance& balance, auto amount_of) -> Sample& {
    const auto peers = std::ranges::equal_range(samples, time_ns, {}, &Sample::time_ns);
    auto same = std::ranges::find_if(peers, [&](const Sample& peer) {
      return !peer.is_peak && peer.balance.live() == balance.live() &&
             peer.balance.total() <= balance.total();
    });
    if (same == peers.end()) same = samples.insert(same, {time_ns});
    same->detail = Detail::kStacks;
    same->balance = balance;
    same->amounts = track.columns.count(state, amount_of);
    return *same;
  };
  const auto at_peak = [&](const ledger::StackTotals& totals) { return ledger.at_peak(totals); };
  const auto at_end = [&](const ledger::StackTotals& totals) { return ledger.at_end(totals); };
  put(device.peak_moment.time_ns, device.peak, at_peak).is_peak = true;
  const uint64_t end_ns = state.shutdown_ns.value_or(state.now.time_ns);
  put(end_ns, ledger.end_balance(track.timeline.device), at_end).is_end = true;
}

void add_chosen(const Process& process, const Account& account, Track& track) {
  const ledger::State& state = process.state();
  std::vector<ledger::Amount> held(state.stacks.size());
  for (const AccountLine& line : account.lines) {
    for (const ledger::Holding& holding : line.holdings) {
      if (holding.totals < held.size()) held[holding.totals] = holding.amount;
    }
  }
  std::vector<Sample>& samples = track.timeline.samples;
  samples.insert(std::ranges::upper_bound(samples, account.time_ns, {}, &Sample::time_ns),
                 {.time_ns = account.time_ns,
                  .balance = {.tensor = account.tensor_bytes,
                              .cache = account.tensor_bytes + account.cached_bytes,
                              .direct = account.direct_bytes,
                              .context = account.context_bytes.value_or(0),
                              .unattributed = account.unattributed_bytes},
                  .amounts = track.columns.count(
                      state, [&](auto& totals) { return held[&totals - state.stacks.data()]; }),
                  .is_chosen = true});
}

}  // namespace

std::vector<Timeline> make_timelines(const Process& process, const std::vector<uint16_t>& devices,
                                     const TimelineOptions& options) {
  const ledger::State& state = process.state();
  std::vector<Track> tracks;
  tracks.reserve(devices.size());
  for (const uint16_t device : devices) {
    tracks.push_back({{device},
                      Columns(process, device, options.stacks),
                      shift_for(state.devices[device].timeline, options.stretches)});
  }
  if (options.replay && !tracks.empty()) sample_events(process, tracks);

  std::vector<Timeline> timelines;
  for (Track& track : tracks) {
    Timeline& timeline = track.timeline;
    const std::vector<TimeRange> whole_run = {{0, state.now.time_ns}};
    for (const TimeRange& range : options.replay ? timeline.lost : whole_run) {
      add_from_ledger(state.devices[timeline.device].timeline, range, timeline.samples);
    }
    // At the edge of a lost range, the exact sample is the one to hold.
    std::ranges::stable_sort(timeline.samples, {}, [](const Sample& sample) {
      return std::pair(sample.time_ns, sample.detail == Detail::kStacks);
    });
    add_peak_and_end(process, track);
    if (const GpuUse* use = process.use_of(timeline.device); use != nullptr && use->at) {
      add_chosen(process, *use->at, track);
    }
    timeline.steps = steps_of(process, options.stretches / 2 + 1);
    timeline.columns = track.columns.list();
    while (timeline.samples.size() > options.stretches * 4 && thin(timeline)) {
    }
    timelines.push_back(std::move(timeline));
  }
  return timelines;
}

bool thin(Timeline& timeline) {
  constexpr size_t kGroup = 8;
  std::vector<Sample>& samples = timeline.samples;
  std::vector<Sample> kept;
  for (size_t start = 0; start < samples.size(); start += kGroup) {
    const auto group = std::span(samples).subspan(start, std::min(kGroup, samples.size() - start));
    const auto live = [](const Sample& sample) { return sample.balance.live(); };
    const auto total = [&](const Sample& one) { return std::pair(one.balance.total(), live(one)); };
    // The sample that holds longest keeps a pause at its true level.
    const auto hold = [&](const Sample& one) {
      return &one == &samples.back() ? UINT64_MAX : (&one + 1)->time_ns - one.time_ns;
    };
    const std::array chosen = {&*std::ranges::max_element(group, {}, live),
                               &*std::ranges::max_element(group, {}, total),
                               &*std::ranges::max_element(group, {}, hold), &group.back()};
    for (Sample& sample : group) {
      if (std::ranges::find(chosen, &sample) != chosen.end() || sample.is_peak || sample.is_end ||
          sample.is_chosen || sample.is_failure) {
        kept.push_back(std::move(sample));
      }
    }
  }
  const bool shrank = kept.size() < samples.size();
  samples = std::move(kept);
  return shrank;
}

}  // namespace vramtrace
