#include "preload/cuda/sampler.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>

#include "preload/base/background_thread.h"
#include "preload/base/waiting.h"
#include "preload/cuda/captures.h"
#include "preload/cuda/contexts.h"
#include "preload/cuda/facts.h"
#include "preload/cuda/lifetime.h"
#include "preload/cuda/pools.h"
#include "preload/cuda/work.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::cuda {

namespace {

// NVML's utilisation covers a sixth of a second at the least.
constexpr int kTicksPerSecond = 5;

// What the readings are measured to take may be a two-hundredth of the run, after an allowance.
class Budget {
 public:
  constexpr explicit Budget(uint64_t allowance) : allowance_(allowance) {}

  bool has_time() const { return spent_ <= allowance_ + now() / 200; }

  bool sample(int device, StackId stack) {
    if (!has_time()) return false;
    const uint64_t start = now();
    const bool written = sample_memory(device, stack);
    spent_ += now() - start;
    return written;
  }

 private:
  uint64_t allowance_;
  std::atomic<uint64_t> spent_ = 0;
};

constinit Budget growth_budget(100 * kMillisecond);
constinit Budget peak_budget(20 * kMillisecond);
constinit Budget tick_budget(0);

struct DeviceReadings {
  std::atomic<bool> missed = false;  // There may be growth that no reading has shown yet.
  std::atomic<uint64_t> highest = 0;
  std::atomic<uint64_t> unexplained = 0;
};
constinit std::array<DeviceReadings, format::kMaxDevices> readings;

void write_sample(int device, Metric metric, uint64_t value, StackId stack = 0) {
  trace::write({.amount = value,
                .stack = stack,
                .op = Op::kSample,
                .detail = detail_of(metric),
                .device = static_cast<uint16_t>(device)});
}

void tick(uint64_t number) {
  const bool on_the_second = number % kTicksPerSecond == 0;
  if (on_the_second) {
    if (!any_capture()) discover_contexts(false);
    write_work_counts();
  }
  for_each_device(devices_open, [&](int device) {
    if (const auto busy = nvml::utilisation(device))
      write_sample(device, Metric::kUtilisation, *busy);
    if (!on_the_second) return;
    if (const auto used = nvml::device_bytes(device))
      write_sample(device, Metric::kDeviceBytes, *used);
  });
  // Each GPU has its turn, however few readings there is time for.
  static constinit int next_device = 0;
  for (int turn = 0; on_the_second && turn < gpu_count() && tick_budget.has_time(); ++turn) {
    next_device = (next_device + 1) % gpu_count();
    if ((devices_open >> next_device & 1) != 0) tick_budget.sample(next_device, 0);
  }
}

void run() {
  try {
    for (uint64_t number = 1; !trace::is_stopped(); ++number) {
      nap(kSecond / kTicksPerSecond);
      // The driver and NVML are torn down as the process exits.
      if (const BeforeShutdown alive; alive && is_tracking()) tick(number);
    }
  } catch (const std::exception& error) {
    trace::stop(error.what());
  }
  trace::print_pending_warning();
}

}  // namespace

void start_sampler() { start_background_thread("vramtrace-nvml", run); }

bool sample_memory(int device, StackId stack) {
  // A pool that grew in a call under way is that call's to record, with its line.
  const auto is_quiet = [](uint64_t ended) { return MemoryCall::begun == ended; };
  if (device < 0 || !is_quiet(MemoryCall::ended)) return false;
  // Pools cannot be asked during a capture, and their changes would pass for hidden growth.
  if (any_capture() && has_pools()) return false;
  refresh_pools(0);
  const uint64_t ended = MemoryCall::ended;
  if (!is_quiet(ended)) return false;
  const auto bytes = read_own_bytes(device);
  if (!bytes || !is_quiet(ended)) return false;
  refresh_pools(0);
  const AccountLock lock;
  if (!is_quiet(ended)) return false;
  readings[device].unexplained = *bytes - std::min(*bytes, device_bytes(lock, device));
  const bool missed = readings[device].missed.exchange(false);
  write_sample(device, Metric::kProcessBytes, *bytes + managed_bytes(lock, device),
               missed ? 0 : stack);
  return true;
}

uint64_t unexplained_bytes(int device) { return readings[device].unexplained; }

void sample_hidden_growth(int device, StackId stack) {
  if (device >= 0 && !growth_budget.sample(device, stack)) readings[device].missed = true;
}

void sample_if_highest(int device) {
  if (!is_device(device) || !nvml::is_loaded()) return;
  const uint64_t bytes = device_bytes(AccountLock(), device);
  if (bytes <= readings[device].highest) return;
  readings[device].highest = bytes;
  peak_budget.sample(device, 0);
}

}  // namespace vramtrace::preload::cuda
