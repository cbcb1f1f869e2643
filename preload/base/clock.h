#pragma once

#include <cstdint>
#include <ctime>

namespace vramtrace::preload {

inline constexpr uint64_t kMillisecond = 1'000'000;
inline constexpr uint64_t kSecond = 1000 * kMillisecond;

inline uint64_t read_clock(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// The processor's counter. Unlike clock_gettime, it does not wait for earlier instructions.
inline uint64_t read_ticks() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#else
  uint64_t ticks = 0;
  asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
#endif
}

// Counts ticks on from a reading of the monotonic clock, for kLongestGuess at most. That bounds the
// error of a counter that jumps, changes speed or differs between cores.
class TickClock {
 public:
  static constexpr uint64_t kLongestGuess = 100'000;

  bool covers(uint64_t ticks) const { return ticks - ticks_ < span_; }
  // Whether that reading of the counter is under twice kLongestGuess old.
  bool is_recent(uint64_t reading) const { return read_ticks() - reading < 2 * uint64_t{span_}; }
  // Neither ever returns less than it did before.
  uint64_t guess(uint64_t ticks) {
    return advance(time_ + ((ticks - ticks_) * rate_ >> kRateBits));
  }
  // Both arguments count from the start of the process.
  uint64_t set(uint64_t ticks, uint64_t time);

 private:
  static constexpr int kRateBits = 24;

  uint64_t advance(uint64_t time) { return latest_ = time > latest_ ? time : latest_; }

  uint64_t ticks_ = 0;
  uint64_t time_ = 0;
  uint64_t latest_ = 0;
  uint32_t span_ = 0;  // In ticks.
  uint32_t rate_ = 0;  // Nanoseconds a tick, in fixed point.
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local TickClock thread_clock;
inline constinit uint64_t ticks_at_start = 0;

// Another library's constructor may use CUDA before the recorder's has run, so this acts once.
void start_clock();
// In a forked child.
void restart_clock();

uint64_t set_thread_clock();

// Nanoseconds since the process began.
inline uint64_t now() {
  const uint64_t ticks = read_ticks() - ticks_at_start;
  return thread_clock.covers(ticks) ? thread_clock.guess(ticks) : set_thread_clock();
}

inline uint32_t to_microseconds(uint64_t nanoseconds) {
  const uint64_t microseconds = nanoseconds / 1000;
  return microseconds > UINT32_MAX ? UINT32_MAX : static_cast<uint32_t>(microseconds);
}

}  // namespace vramtrace::preload
