#include "proto/ledger.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "proto/ledger.pb.h"
#include "proto/ledger/scopes.h"

namespace vramtrace {
namespace {

constexpr uint64_t kMiB = 1 << 20;

Event block(Op op, uint64_t address, uint64_t bytes, uint32_t stack = 1,
            Memory memory = Memory::kTensor) {
  return {
      .address = address, .amount = bytes, .stack = stack, .op = op, .detail = detail_of(memory)};
}

// Every kind of event, on two GPUs and several threads.
std::vector<Event> random_events(uint32_t seed, size_t count) {
  std::mt19937_64 random(seed);
  std::vector<Event> events;
  std::vector<Event> live;
  for (uint64_t time = 0; events.size() < count; time += random() % 4000 * 1000) {
    Event event{.time_ns = time,
                .address = (events.size() + 1) << 24,
                .amount = random() % kMiB + 1,
                .duration_us = static_cast<uint32_t>(random() % 30000),
                .stack = static_cast<uint32_t>(random() % 12),
                .thread = static_cast<uint32_t>(random() % 3 + 1),
                .detail = static_cast<uint8_t>(random() % 5),
                .device = static_cast<uint16_t>(random() % 2)};
    event.shape = static_cast<uint16_t>(event.amount % 3);
    if (event.memory() == Memory::kTensor) event.layer = static_cast<uint32_t>(event.amount % 7);
    const uint64_t choice = random() % 100;
    if (choice < 42) {
      live.push_back(event);
    } else if (choice < 82 && !live.empty()) {
      std::swap(live[random() % live.size()], live.back());
      event = live.back();
      event.time_ns = time;
      event.op = Op::kFree;
      live.pop_back();
    } else {
      event.op = choice % 3 == 0 ? Op::kMark : static_cast<Op>(2 + random() % 9);
      if (event.op == Op::kMark) event.address = random() % 3;
    }
    if (events.size() == count - count / 10)
      events.push_back({.time_ns = time, .op = Op::kShutdown});
    events.push_back(event);
  }
  return events;
}

Ledger ledger_of(const std::vector<Event>& events) {
  Ledger ledger;
  for (const Event& event : events) ledger.apply(event);
  return ledger;
}

TEST(Ledger, AScopesRiseSurvivesInnerScopesAndACheckpoint) {
  const auto mark = [](Mark kind, uint64_t name) {
    return Event{.amount = name, .op = Op::kMark, .detail = detail_of(kind)};
  };
  const Ledger ledger = Ledger::restore(
      ledger_of({block(Op::kAlloc, 1, 500), block(Op::kFree, 1, 500), block(Op::kAlloc, 2, 100),
                 mark(Mark::kScope, 7), block(Op::kAlloc, 3, 40), block(Op::kFree, 3, 40),
                 mark(Mark::kScope, 8), mark(Mark::kScope, 9), mark(Mark::kScopeEnd, 8),
                 block(Op::kAlloc, 4, 5)})
          .checkpoint());
  std::vector<std::vector<uint64_t>> rises;
  for (const ledger::OpenScope& scope : ledger.state().open_scopes) {
    const ledger::Rise rise = ledger::rise_in(ledger.state(), scope);
    rises.push_back({scope.name, rise.highest, rise.now});
  }
  EXPECT_EQ(rises, (std::vector<std::vector<uint64_t>>{{7, 40, 5}, {9, 5, 5}}));
}

using BytesByStack = std::map<uint32_t, uint64_t>;

// The plain way: copy everything at each new peak.
TEST(Ledger, PeakAndEndEqualAPlainReplay) {
  for (uint32_t seed = 0; seed < 8; ++seed) {
    const std::vector<Event> events = random_events(seed, 5000);
    BytesByStack now, peak, end, layers, peak_layers;
    uint64_t live = 0, most = 0;
    for (const Event& event : events) {
      if (event.op == Op::kShutdown) end = now;
      if (event.op > Op::kFree || event.device != 0 || event.memory() == Memory::kCache ||
          event.memory() == Memory::kPinned) {
        continue;
      }
      const uint64_t change = event.op == Op::kAlloc ? event.amount : -event.amount;
      now[event.stack] += change;
      live += change;
      if (now[event.stack] == 0) now.erase(event.stack);
      if (event.layer != 0) layers[event.layer] += change;
      if (live > most) std::tie(most, peak, peak_layers) = std::tuple(live, now, layers);
    }

    const Ledger ledger = ledger_of(events);
    BytesByStack our_peak, our_end;
    for (const ledger::StackTotals& totals : ledger.state().stacks) {
      if (totals.device != 0 || totals.memory == Memory::kCache) continue;
      if (const uint64_t bytes = ledger.at_peak(totals).bytes) our_peak[totals.stack] += bytes;
      if (const uint64_t bytes = ledger.at_end(totals).bytes) our_end[totals.stack] += bytes;
    }
    const ledger::Device& device = ledger.state().devices[0];
    EXPECT_EQ(device.peak.live(), most);
    EXPECT_EQ(our_peak, peak);
    EXPECT_EQ(our_end, end);
    for (const ledger::LayerTotals& totals : ledger.state().layers) {
      if (totals.device == 0) peak_layers[totals.layer] -= ledger.at_peak(totals).bytes;
    }
    EXPECT_EQ(peak_layers, (BytesByStack{{1, 0}, {2, 0}, {3, 0}, {4, 0}, {5, 0}, {6, 0}}));
    EXPECT_EQ(ledger.state().unmatched_frees, 0);

    uint64_t most_on_timeline = 0;
    for (const ledger::Point& point : device.timeline.points) {
      most_on_timeline = std::max(most_on_timeline, point.peak.live());
    }
    EXPECT_GT(device.timeline.shift, ledger::Timeline().shift) << "it was never thinned";
    EXPECT_EQ(most_on_timeline, most);
  }
}

TEST(Ledger, ACheckpointStandsForTheEventsBeforeIt) {
  const std::vector<Event> events = random_events(1, 6000);
  Ledger resumed;
  for (size_t at = 0; at < events.size(); ++at) {
    if (at % 487 == 0) resumed = Ledger::restore(resumed.checkpoint());
    resumed.apply(events[at]);
  }
  EXPECT_TRUE(resumed.checkpoint() == ledger_of(events).checkpoint());
}

TEST(Ledger, CheckpointsFollowTheSchema) {
  const Ledger ledger = ledger_of(random_events(2, 3000));
  const std::string bytes = ledger.checkpoint();
  pb::Checkpoint parsed;
  ASSERT_TRUE(parsed.ParseFromString(bytes));
  // Protobuf writes fields that the schema lacks after all others, and drops no value.
  EXPECT_TRUE(parsed.SerializeAsString() == bytes);

  const pb::State& stored = parsed.state();
  const ledger::State& state = ledger.state();
  EXPECT_EQ(parsed.blocks_size(), ledger.live_blocks().size());
  EXPECT_EQ(stored.shutdown_ns(), state.shutdown_ns);
  EXPECT_EQ(stored.devices(1).peak().pooled(), state.devices[1].peak.pooled);
  EXPECT_EQ(stored.devices(1).last_context_close().call_count(),
            state.devices[1].last_context_close.call_count);
  EXPECT_EQ(stored.devices(0).timeline().points(9).last_total(),
            state.devices[0].timeline.points[9].last_total);
  EXPECT_EQ(stored.stacks(3).saved_end().bytes(), state.stacks[3].saved_end.bytes);
  EXPECT_EQ(stored.stacks(3).history(2).last().step(), state.stacks[3].history[2].last.step);
  EXPECT_EQ(stored.stacks(3).lives().third(), state.stacks[3].lives.third);
  EXPECT_EQ(stored.passes().beginnings_size(), state.passes.beginnings.size());
  EXPECT_EQ(stored.calls(5).last_thread(), state.calls[5].last_thread);
  EXPECT_EQ(stored.failures(4).snapshot().holdings_size(),
            state.failures[4].snapshot.holdings.size());
  EXPECT_EQ(stored.threads(1).pause_end_ns(), state.threads[1].pause_end_ns);
}

TEST(Ledger, RefusesCheckpointsThatPointOutOfRange) {
  const std::string bytes = ledger_of(random_events(3, 500)).checkpoint();
  const auto changed = [&](auto change) {
    pb::Checkpoint checkpoint;
    checkpoint.ParseFromString(bytes);
    change(checkpoint, *checkpoint.mutable_state());
    return checkpoint.SerializeAsString();
  };
  for (const std::string& bad :
       {bytes.substr(0, bytes.size() / 2),
        changed([](auto& whole, auto&) { whole.mutable_blocks(0)->set_totals(1 << 20); }),
        changed([](auto& whole, auto&) { whole.mutable_blocks(0)->set_layer_totals(1 << 20); }),
        changed([](auto&, auto& state) { state.mutable_stacks(0)->set_device(999); }),
        changed([](auto&, auto& state) { state.mutable_layers(0)->set_device(999); }),
        changed([](auto&, auto& state) { *state.add_stacks() = state.stacks(0); }),
        changed([](auto&, auto& state) {
          state.mutable_devices(0)->mutable_timeline()->set_shift(64);
        }),
        changed([](auto&, auto& state) {
          state.mutable_last_release()->add_blocks()->mutable_block()->set_totals(1 << 20);
        }),
        changed([](auto&, auto& state) { state.mutable_threads()->RemoveLast(); })}) {
    EXPECT_THROW(Ledger::restore(bad), std::runtime_error);
  }
}

TEST(Ledger, StaysTheSameSizeInALongRun) {
  Ledger ledger;
  for (uint64_t step = 0; step < 200'000; ++step) {
    for (const Op op : {Op::kAlloc, Op::kFree}) {
      Event event = block(op, step << 12, 4096, step % 10 + 1);
      event.time_ns = step * 1'000'000;
      event.thread = step;
      ledger.apply(event);
    }
  }
  EXPECT_LT(ledger.checkpoint().size(), 100'000);
}

TEST(Ledger, CountsOfWorkMoveTheClockOnlyWhenNothingWasAllocatedMeanwhile) {
  const auto count = [](Work kind) {
    return Event{.amount = 100, .op = Op::kWorkCount, .detail = detail_of(kind)};
  };
  Ledger ledger = ledger_of({block(Op::kAlloc, 1, 512), count(Work::kKernel), count(Work::kCopy)});
  EXPECT_EQ(ledger.state().now.call_count, 1);
  EXPECT_EQ(ledger.state().devices[0].work_intervals, 1);
  ledger.apply(count(Work::kKernel));
  EXPECT_EQ(ledger.state().now.call_count, 101);
  EXPECT_EQ(ledger.state().devices[0].calls_of(Work::kKernel), 200);
}

TEST(Ledger, SplitsWhatNvidiaSmiShowsIntoParts) {
  const Ledger ledger = ledger_of({
      {.amount = 300 * kMiB, .op = Op::kContextOpen},
      block(Op::kAlloc, 0x1000, 20 * kMiB, 1, Memory::kCache),
      block(Op::kAlloc, 0x1000, 6 * kMiB),
      block(Op::kAlloc, 0x9000, 3 * kMiB, 2, Memory::kDirect),
      block(Op::kAlloc, 0x9000, 50 * kMiB, 2, Memory::kPinned),
      {.amount = 330 * kMiB, .stack = 7, .op = Op::kSample},
  });
  const ledger::Balance& peak = ledger.state().devices[0].peak;
  EXPECT_EQ(peak.idle(), 14 * kMiB);
  EXPECT_EQ(peak.unattributed, 7 * kMiB);
  EXPECT_EQ(peak.total(), 330 * kMiB);
  EXPECT_EQ(ledger.state().devices[ledger::kHost].peak.direct, 50 * kMiB);
  EXPECT_EQ(ledger.state().calls.at(0).stack, 7);
  EXPECT_EQ(ledger.state().calls.at(0).amount, 7 * kMiB);
}

TEST(Ledger, DescribesTheCacheAtAFailureAndTellsARetry) {
  const Ledger ledger = ledger_of({
      block(Op::kFail, 0, 100 * kMiB, 1, Memory::kCache),
      block(Op::kAlloc, 1000 * kMiB, 100 * kMiB, 2, Memory::kCache),
      block(Op::kAlloc, 1030 * kMiB, 10 * kMiB, 3),
      block(Op::kFail, 0, 80 * kMiB, 4, Memory::kCache),
      block(Op::kFail, 0, 80 * kMiB, 5),
      block(Op::kAlloc, 2000 * kMiB, 80 * kMiB, 4, Memory::kCache),
  });
  const std::vector<ledger::Failures>& failures = ledger.state().failures;
  ASSERT_EQ(failures.size(), 3);
  EXPECT_EQ(failures[0].recovered, 1);
  EXPECT_EQ(failures[1].recovered, 0);
  const ledger::OomSnapshot& snapshot = failures[2].snapshot;
  EXPECT_EQ(snapshot.largest_free_block, 60 * kMiB);
  EXPECT_EQ(snapshot.segments.at(0).free_bytes, 90 * kMiB);
  EXPECT_EQ(ledger.state().stacks[snapshot.segments.at(0).largest.totals].stack, 3);
}

TEST(Ledger, AWeightGoesToTheLayerThatOwnsItAndAFlatBufferToNone) {
  Event weight = block(Op::kAlloc, 100 * kMiB, kMiB);
  weight.layer = 1;
  const Ledger ledger = ledger_of({
      weight,
      block(Op::kAlloc, 200 * kMiB, 8 * kMiB),
      {.address = 100 * kMiB, .amount = kMiB, .op = Op::kAdopt, .flags = kWeight, .layer = 2},
      {.address = 200 * kMiB, .amount = kMiB, .op = Op::kAdopt, .flags = kWeight, .layer = 3},
      block(Op::kFail, 0, 80 * kMiB, 5),
  });
  BytesByStack layers;
  for (const ledger::BlockGroup& group : ledger.state().failures.at(0).snapshot.groups)
    layers[group.layer] += group.amount.bytes;
  EXPECT_EQ(layers, (BytesByStack{{0, 8 * kMiB}, {2, kMiB}}));
}

TEST(Ledger, AGapNamesTheLineBeforeItAndNotTheOneThatEndsIt) {
  const Ledger ledger = ledger_of({
      {.time_ns = 1'000'000, .address = 1, .stack = 1},
      {.time_ns = 51'000'000, .address = 2, .stack = 2},
      {.time_ns = 51'010'000, .duration_us = 50'000, .stack = 2, .op = Op::kGap},
  });
  EXPECT_EQ(ledger.state().calls.at(0).previous, 1);
  EXPECT_EQ(ledger.state().calls.at(0).long_duration_us, 50'000);
}

}  // namespace
}  // namespace vramtrace
