#include "preload/base/clock.h"

namespace vramtrace::preload {

namespace {

constinit uint64_t time_at_start = 0;

}  // namespace

uint64_t TickClock::set(uint64_t ticks, uint64_t time) {
  // Any sooner, the rate is too rough. The others keep it to counters from 4 MHz to 16 GHz.
  constexpr uint64_t kCalibration = 50 * kMillisecond;
  const bool plausible = time >= kCalibration && ticks > time / 250 && ticks / 16 < time;
  ticks_ = ticks;
  time_ = time;
  rate_ =
      plausible ? static_cast<uint32_t>((static_cast<__uint128_t>(time) << kRateBits) / ticks) : 0;
  span_ = plausible ? static_cast<uint32_t>((kLongestGuess << kRateBits) / rate_) : 0;
  return advance(time);
}

void start_clock() {
  if (time_at_start == 0) restart_clock();
}

void restart_clock() {
  time_at_start = read_clock(CLOCK_MONOTONIC);
  ticks_at_start = read_ticks();
  thread_clock = {};
}

uint64_t set_thread_clock() {
  start_clock();
  // Ticks first: if the thread is held up in between, the span has passed before it is used.
  const uint64_t ticks = read_ticks() - ticks_at_start;
  return thread_clock.set(ticks, read_clock(CLOCK_MONOTONIC) - time_at_start);
}

}  // namespace vramtrace::preload
