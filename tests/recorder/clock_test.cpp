#include "preload/base/clock.h"

#include <gtest/gtest.h>

namespace vramtrace::preload {
namespace {

// A 2 GHz counter, one second after the start.
constexpr uint64_t kTicks = 2 * kSecond;

TEST(TickClock, CountsOnAtTheCountersRate) {
  TickClock clock;
  EXPECT_FALSE(clock.covers(0));
  EXPECT_EQ(clock.set(kTicks, kSecond), kSecond);
  ASSERT_TRUE(clock.covers(kTicks + 199'998));
  EXPECT_EQ(clock.guess(kTicks + 199'998), kSecond + 99'999);
}

TEST(TickClock, DoesNotGuessAfterAJumpInEitherDirection) {
  TickClock clock;
  clock.set(kTicks, kSecond);
  EXPECT_FALSE(clock.covers(kTicks + 200'000));
  EXPECT_FALSE(clock.covers(kTicks - 1));
}

TEST(TickClock, DoesNotGuessFromARateThatIsRoughOrAbsurd) {
  const auto guesses = [](uint64_t ticks, uint64_t time) {
    TickClock clock;
    clock.set(ticks, time);
    return clock.covers(ticks);
  };
  EXPECT_TRUE(guesses(25'000'000, kSecond));  // As on some ARM servers.
  EXPECT_FALSE(guesses(2 * kMillisecond, kMillisecond));
  EXPECT_FALSE(guesses(0, kSecond));
  EXPECT_FALSE(guesses(UINT64_MAX - kTicks, kSecond));  // It was reset.
}

TEST(TickClock, NeverRunsBackwards) {
  TickClock clock;
  clock.set(kTicks, kSecond);
  EXPECT_EQ(clock.guess(kTicks + 2000), kSecond + 1000);
  EXPECT_EQ(clock.guess(kTicks + 1000), kSecond + 1000);
  EXPECT_EQ(clock.set(kTicks + 3000, kSecond + 900), kSecond + 1000);
}

TEST(Clock, FollowsTheMonotonicClock) {
  const uint64_t earliest_start = read_clock(CLOCK_MONOTONIC);
  restart_clock();
  const uint64_t latest_start = read_clock(CLOCK_MONOTONIC);
  for (uint64_t before = latest_start; before - latest_start < 100 * kMillisecond;) {
    const uint64_t time = now();
    const uint64_t after = read_clock(CLOCK_MONOTONIC);
    ASSERT_GE(time + TickClock::kLongestGuess, before - latest_start);
    ASSERT_LE(time, after - earliest_start + TickClock::kLongestGuess);
    before = after;
  }
}

}  // namespace
}  // namespace vramtrace::preload
