#include "analyzer/analyses/timelines/timeline.h"

#include <random>

#include "tests/analyzer/trace_fixture.h"
#include "tests/html/jobs.h"

namespace vramtrace::test {

namespace {

uint64_t live_of(const Sample& sample) { return sample.balance.live(); }

uint64_t sum_of(const Sample& sample) {
  uint64_t sum = 0;
  for (const ledger::Amount& amount : sample.amounts) sum += amount.bytes;
  return sum;
}

class TimelineTest : public TraceTest {
 protected:
  Timeline timeline(const TimelineOptions& options) {
    return make_timelines(load(), {0}, options).at(0);
  }
};

TEST_F(TimelineTest, EverySampleIsAMomentThatHappened) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): the run must repeat
  std::vector<Event> blocks;
  std::vector<uint64_t> live_by_millisecond = {0};
  for (int event = 0; event < 3000; ++event) {
    uint64_t live = live_by_millisecond.back();
    if (blocks.empty() || random() % 2 == 0) {
      blocks.push_back(allocate(line(1 + random() % 30), 1 + random() % 100'000));
      live += blocks.back().amount;
    } else {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      free(blocks.back());
      live -= blocks.back().amount;
      blocks.pop_back();
    }
    live_by_millisecond.push_back(live);
  }
  live_by_millisecond.push_back(live_by_millisecond.back());  // The shutdown.
  write(scratch.path());

  // Fewer columns than lines, so that some are added up.
  const Timeline made = timeline({.stretches = 100, .stacks = 8});
  EXPECT_THAT(made.samples.size(), testing::AllOf(testing::Gt(100), testing::Le(400)));
  EXPECT_TRUE(std::ranges::is_sorted(made.samples, {}, &Sample::time_ns));
  for (const Sample& sample : made.samples) {
    ASSERT_EQ(live_of(sample), live_by_millisecond.at(sample.time_ns / 1'000'000));
    ASSERT_EQ(sum_of(sample), live_of(sample));
  }
}

TEST_F(TimelineTest, ThinningKeepsTheLesserPeaksAndTheCachesOwn) {
  for (uint64_t spike = 1; spike <= 4; ++spike) {
    for (int quiet = 0; quiet < 300; ++quiet) temporary(line(1));
    temporary(line(2), spike * 100 * kMiB);
  }
  for (int quiet = 0; quiet < 300; ++quiet) temporary(line(1));
  free(allocate(line(3), 900 * kMiB, 0, Memory::kCache));
  temporary(line(1));
  write(scratch.path());

  for (const bool replay : {true, false}) {
    Timeline made = timeline({.stretches = 16, .replay = replay});
    EXPECT_LE(made.samples.size(), 64);
    const auto totals = [&] {
      std::set<uint64_t> all;
      for (const Sample& sample : made.samples) all.insert(sample.balance.total() / kMiB);
      return all;
    };
    EXPECT_THAT(totals(), testing::IsSupersetOf({100, 200, 300, 400, 900}));
    while (thin(made)) {
    }
    EXPECT_THAT(totals(), testing::IsSupersetOf({400, 900}));
  }
}

TEST_F(TimelineTest, DroppedEventsLeaveThePeakItsStacksAndInventNoOthers) {
  train(*this, 0, 60);
  remove(write(scratch.path()) / (std::string(format::kSegmentPrefix) + "1"));

  const Timeline made = timeline({});
  ASSERT_EQ(made.lost.size(), 1);
  const Sample& peak = *std::ranges::max_element(made.samples, {}, live_of);
  EXPECT_TRUE(peak.is_peak);
  EXPECT_LT(peak.time_ns, made.lost[0].to_ns);
  EXPECT_EQ(sum_of(peak), 2536 * kMiB);
  for (const Sample& sample : made.samples) {
    const bool is_known = sample.is_peak || sample.time_ns >= made.lost[0].to_ns;
    if (sample.time_ns == made.lost[0].to_ns) continue;
    ASSERT_EQ(sample.detail == Sample::Detail::kStacks, is_known) << sample.time_ns;
    ASSERT_EQ(sum_of(sample), is_known ? live_of(sample) : 0);
  }
}

TEST_F(TimelineTest, StepsKeepTheirNumbersAcrossDroppedEvents) {
  std::vector<uint64_t> times = {0};
  for (int step = 1; step <= 200; ++step) {
    if (step == 120) start_segment();
    times.push_back(times.back() + (step == 1 ? 1 : 3 + (step - 1) % 3) * uint64_t{1'000'000});
    call_model(1);
    temporary(line(1));
    work(line(2), 0, step % 3);
  }
  remove(write(scratch.path()) / (std::string(format::kSegmentPrefix) + "1"));

  const Process& process = load();
  const Timeline made = make_timelines(process, {0}, {}).at(0);
  EXPECT_EQ(made.steps.size(), 200);
  for (const ledger::Turn& step : made.steps)
    ASSERT_EQ(step.time_ns, times.at(step.number)) << step.number;
}

TEST_F(TimelineTest, ATraceThatVanishesAfterLoadingCountsAsLost) {
  train(*this, 0, 20);
  const std::filesystem::path folder = write(scratch.path());
  const Process& process = load();
  remove_all(folder);

  const Timeline made = make_timelines(process, {0}, {}).at(0);
  EXPECT_EQ(made.lost.size(), 1);
  EXPECT_EQ(sum_of(*std::ranges::max_element(made.samples, {}, live_of)), 2536 * kMiB);
}

}  // namespace

}  // namespace vramtrace::test
