// A GPU's queue of kernels, in memory shared between processes. Kernels run one after another.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>

namespace vramtrace::simulator {

constexpr uint64_t kNsPerSecond = 1'000'000'000;

inline uint64_t now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * kNsPerSecond + time.tv_nsec;
}

class WorkQueue {
 public:
  // Returns the time at which the new work will be done.
  uint64_t push(uint64_t duration, uint64_t now) {
    Mark& mark = marks_[now / kTickNs % kMarks];
    uint64_t until = busy_until_;
    if (mark.tick < now / kTickNs) {
      mark.queued = queued_.load();
      mark.busy_until = until;
      mark.tick = now / kTickNs;
    }
    while (!busy_until_.compare_exchange_weak(until, std::max(until, now) + duration)) {
    }
    queued_ += duration;
    return std::max(until, now) + duration;
  }

  // The busy share of the last whole period, in percent. NVML's period is 1/6 s to 1 s.
  unsigned utilisation(uint64_t now) const {
    const uint64_t end = now / kTickNs / kPeriodTicks * kPeriodTicks;
    constexpr int64_t kPeriodNs = kPeriodTicks * kTickNs;
    const int64_t busy = done_by(end, now) - done_by(end - kPeriodTicks, now);
    return (std::clamp<int64_t>(busy, 0, kPeriodNs) * 100 + kPeriodNs / 2) / kPeriodNs;
  }

 private:
  static constexpr uint64_t kTickNs = 10'000'000;
  static constexpr uint64_t kPeriodTicks = 17;
  static constexpr uint64_t kMarks = 64;

  // The queue just before a tick's first launch, and so at any time since the launch before.
  struct Mark {
    std::atomic<uint64_t> tick, queued, busy_until;
  };

  static int64_t done(uint64_t queued, uint64_t busy_until, uint64_t time) {
    return queued - (std::max(busy_until, time) - time);
  }

  int64_t done_by(uint64_t first_tick, uint64_t now) const {
    const int64_t latest = done(queued_, busy_until_, first_tick * kTickNs);
    for (uint64_t tick = first_tick; tick <= now / kTickNs; ++tick) {
      const Mark& mark = marks_[tick % kMarks];
      if (mark.tick == tick) return done(mark.queued, mark.busy_until, first_tick * kTickNs);
    }
    return latest;
  }

  std::atomic<uint64_t> busy_until_;
  std::atomic<uint64_t> queued_;
  Mark marks_[kMarks];
};

}  // namespace vramtrace::simulator
