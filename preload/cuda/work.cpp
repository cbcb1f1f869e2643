#include "preload/cuda/work.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <string>
#include <utility>

#include "preload/base/files.h"
#include "preload/cuda/contexts.h"
#include "preload/stacks/capture.h"
#include "preload/writer/trace.h"
#include "proto/ledger/state.h"

namespace vramtrace::preload::cuda {

namespace {

constexpr uint64_t kFirstCalls = 1000;
constexpr uint64_t kShortestGap = 5 * kMillisecond;
constexpr size_t kCountedKinds = detail_of(Work::kSync) + 1;
constexpr auto kRelaxed = std::memory_order_relaxed;

// One thread's routine launches. Nobody else adds to it, which spares a locked instruction.
struct alignas(64) Lane {
  std::atomic<uint32_t> owner = 0;
  std::atomic<uint64_t> launches = 0;
};

struct alignas(64) DeviceWork {
  std::array<std::atomic<uint64_t>, kCountedKinds> counts = {};
  std::atomic<uint64_t> last_busy = 0;
  std::atomic<bool> minor = false;  // It had under 1% of the work when that was last checked.
  std::atomic<uint64_t> touches = 0;
  std::array<std::atomic<uint64_t>, kCountedKinds> written = {};
  std::array<Lane, 8> lanes;

  uint64_t count(size_t kind) const {
    uint64_t sum = counts[kind].load(kRelaxed);
    if (kind != detail_of(Work::kKernel)) return sum;
    for (const Lane& lane : lanes) {
      if (lane.owner.load(kRelaxed) == 0) break;
      sum += lane.launches.load(kRelaxed);
    }
    return sum;
  }

  uint64_t total() const {
    uint64_t sum = 0;
    for (size_t kind = 0; kind < detail_of(Work::kSync); ++kind) sum += count(kind);
    return sum;
  }
};

constinit std::array<DeviceWork, format::kMaxDevices> devices;

bool update_minor(DeviceWork& work) {
  uint64_t all = 0;
  for_each_device(devices_ever_open, [&](int device) { all += devices[device].total(); });
  const bool minor = work.total() * 100 < all;
  work.minor.store(minor, kRelaxed);
  return minor;
}

// Other GPUs' counters are other threads' hot cache lines, so a busy GPU leaves them alone.
bool deserves_stack(DeviceWork& work, uint64_t calls) {
  return calls <= kFirstCalls || (work.minor.load(kRelaxed) && update_minor(work));
}

Event event_with_stack(Op op, int device, Work kind) {
  return {.stack = capture_stack(NativeFrames::kWithoutPythonLine).id,
          .op = op,
          .detail = detail_of(kind),
          .device = static_cast<uint16_t>(device)};
}

// The time that the kernel has kept this thread from a processor since the last call. Its count is
// the second figure of the file, which some kernels lack.
uint64_t run_delay_since_last_gap() {
  const std::string figures = read_file_start("/proc/thread-self/schedstat", 64);
  const uint64_t total = std::strtoull(figures.c_str() + (figures.find(' ') + 1), nullptr, 10);
  return less_or_zero(total, std::exchange(this_thread.run_delay_ns, total));
}

// Out of line, so that the usual call saves no registers for them.
[[gnu::noinline, gnu::cold]] void write_gap(int device, Work kind, uint64_t nanoseconds) {
  Event gap = event_with_stack(Op::kGap, device, kind);
  gap.duration_us = to_microseconds(nanoseconds);
  if (gap.duration_us > ledger::kLongCallUs) {
    gap.amount = to_microseconds(std::min(nanoseconds, run_delay_since_last_gap()));
  }
  trace::write(gap);
}

[[gnu::noinline, gnu::cold]] void write_use(int device, Work kind, uint64_t bytes) {
  Event use = event_with_stack(Op::kUse, device, kind);
  use.amount = bytes;
  trace::write(use);
}

}  // namespace

void begin_work(int device, Work kind) {
  if (device < 0) return;
  const uint64_t last = devices[device].last_busy.load(kRelaxed);
  const uint64_t time = now();
  if (last == 0 || time < last + kShortestGap) return;
  devices[device].last_busy.store(time, kRelaxed);
  write_gap(device, kind, time - last);
}

void count_work(int device, Work kind, uint64_t bytes) {
  if (device < 0) return;
  DeviceWork& work = devices[device];
  work.counts[detail_of(kind)].fetch_add(1, kRelaxed);
  work.last_busy.store(now(), kRelaxed);
  if (deserves_stack(work, work.total())) write_use(device, kind, bytes);
}

void vouch_for_launches(int device) {
  if (device < 0 || device != this_thread.context_device) return;
  DeviceWork& work = devices[device];
  if (work.minor.load(kRelaxed) || work.total() <= kFirstCalls) return;
  for (Lane& lane : work.lanes) {
    uint32_t owner = lane.owner.load(kRelaxed);
    if (owner == thread_id() ||
        (owner == 0 && lane.owner.compare_exchange_strong(owner, thread_id()))) {
      this_thread.routine = {read_ticks(), this_thread.context, &lane.launches, device};
      return;
    }
  }
}

void count_touch(int device) {
  if (device < 0) return;
  DeviceWork& work = devices[device];
  if (deserves_stack(work, work.touches.fetch_add(1, kRelaxed) + 1)) {
    write_use(device, Work::kTouch, 0);
  }
}

StackId count_wait(int device, Work kind, uint64_t start_time) {
  if (device < 0) return 0;
  DeviceWork& work = devices[device];
  const uint64_t time = now();
  if (kind == Work::kSync) work.counts[detail_of(kind)].fetch_add(1, kRelaxed);
  // The GPU had work for as long as the wait lasted, so that time is no part of a gap.
  if (const uint64_t last = work.last_busy.load(kRelaxed); last != 0 && last <= start_time) {
    work.last_busy.store(last + (time - start_time), kRelaxed);
  }
  Event wait = event_with_stack(Op::kWait, device, kind);
  wait.time_ns = time;
  wait.duration_us = to_microseconds(time - start_time);
  trace::write(wait);
  return wait.stack;
}

void write_work_counts() {
  for_each_device(devices_ever_open, [](int device) {
    DeviceWork& work = devices[device];
    update_minor(work);
    for (size_t kind = 0; kind < kCountedKinds; ++kind) {
      uint64_t before = work.written[kind].load();
      const uint64_t count = work.count(kind);
      if (count <= before || !work.written[kind].compare_exchange_strong(before, count)) continue;
      trace::write({.amount = count - before,
                    .op = Op::kWorkCount,
                    .detail = static_cast<uint8_t>(kind),
                    .device = static_cast<uint16_t>(device)});
    }
  });
}

}  // namespace vramtrace::preload::cuda
