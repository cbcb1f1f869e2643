// Initialisation, the driver's lock, and the choice and order of visible GPUs.

#include "simulator/driver/driver.h"

#include <pthread.h>

#include <cerrno>
#include <mutex>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "simulator/driver/memory.h"

namespace vramtrace::simulator {
namespace {

struct Driver {
  Settings settings;
  std::optional<Machine> machine;
  Process* process = nullptr;
  std::vector<Device> devices;

  std::mutex mutex;
  uint64_t wait_until = 0;
  std::vector<std::function<void()>> callbacks;
};

Driver& the_driver() { return immortal<Driver>(); }
std::atomic<bool> initialised;

// Sleeping overshoots by more than a short queue lasts, so the end of a wait spins, as CUDA's does.
void wait_for(uint64_t time) {
  constexpr uint64_t kSpinNs = 100'000;
  if (time > now_ns() + kSpinNs) {
    const uint64_t wake = time - kSpinNs;
    const timespec until = {time_t(wake / kNsPerSecond), long(wake % kNsPerSecond)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr) == EINTR) {
    }
  }
  while (now_ns() < time) {
  }
}

// The GPU that one entry of CUDA_VISIBLE_DEVICES names, or -1.
int named_gpu(const std::string& entry, const std::vector<int>& order) {
  if (entry.starts_with("GPU-") || entry.starts_with("MIG-")) {
    const bool instance = entry[0] == 'M' && settings().nvml == NvmlMode::kMig;
    std::vector<int> found = order;
    std::erase_if(found, [&](int gpu) { return !gpu_uuid_text(gpu, instance).starts_with(entry); });
    return found.size() == 1 ? found[0] : -1;
  }
  char* end = nullptr;
  const unsigned long index = std::strtoul(entry.c_str(), &end, 10);
  return end != entry.c_str() && index < order.size() ? order[index] : -1;
}

std::vector<int> visible_gpus() {
  const std::vector<uint64_t>& memory = settings().memory;
  std::vector<int> order(memory.size());
  std::iota(order.begin(), order.end(), 0);
  const char* ordering = std::getenv("CUDA_DEVICE_ORDER");
  if (!ordering || std::string_view(ordering) != "PCI_BUS_ID") {
    std::ranges::sort(
        order, [&](int a, int b) { return std::tie(memory[b], a) < std::tie(memory[a], b); });
  }
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!list) return order;
  std::vector<int> visible;
  for (const std::string& entry : split_at_commas(list)) {
    const int gpu = named_gpu(entry, order);
    if (gpu < 0) break;
    require(std::count(visible.begin(), visible.end(), gpu) == 0, CUDA_ERROR_INVALID_DEVICE);
    visible.push_back(gpu);
  }
  return visible;
}

CUresult initialise_once() try {
  Driver& driver = the_driver();
  driver.settings = read_settings();
  for (const int gpu : visible_gpus()) {
    driver.devices.push_back({CUdevice(driver.devices.size()), gpu,
                              driver.settings.memory[gpu] - driver.settings.reserve_bytes});
  }
  require(!driver.devices.empty(), CUDA_ERROR_NO_DEVICE);
  for (Device& device : driver.devices) device.primary = &new_context(device);
  driver.process = &driver.machine.emplace(driver.settings.state).join();
  pthread_atfork(nullptr, nullptr, [] { initialised = false; });
  initialised = true;
  return CUDA_SUCCESS;
} catch (const Failure& failure) {
  return failure.code;
} catch (const std::exception& error) {
  complain("cannot start:", error.what());
  return CUDA_ERROR_NO_DEVICE;
}

}  // namespace

void not_modelled(const char* what) {
  std::atomic_flag told;
  throw Failure{static_cast<CUresult>(refuse(told, what, CUDA_ERROR_NOT_SUPPORTED))};
}

bool is_initialised() { return initialised; }

Call::Call() { the_driver().mutex.lock(); }

Call::~Call() {
  Driver& driver = the_driver();
  const uint64_t time = std::exchange(driver.wait_until, 0);
  const auto callbacks = std::exchange(driver.callbacks, {});
  driver.mutex.unlock();
  if (time != 0) wait_for(time);
  for (const auto& callback : callbacks) callback();
}

void Call::wait_until(uint64_t time) {
  the_driver().wait_until = std::max(the_driver().wait_until, time);
}
void Call::afterwards(std::function<void()> callback) {
  the_driver().callbacks.push_back(std::move(callback));
}

const Settings& settings() { return the_driver().settings; }
Machine& machine() { return *the_driver().machine; }
Process& this_process() { return *the_driver().process; }
std::vector<Device>& devices() { return the_driver().devices; }

Device& device(CUdevice ordinal) {
  require(ordinal >= 0 && size_t(ordinal) < devices().size(), CUDA_ERROR_INVALID_DEVICE);
  return devices()[ordinal];
}

Device& device_of_gpu(int gpu) {
  const auto found = std::ranges::find(devices(), gpu, &Device::gpu);
  require(found != devices().end(), CUDA_ERROR_INVALID_DEVICE);
  return *found;
}

uint64_t Device::total() const {
  return capacity + (settings().nvml == NvmlMode::kIntegrated ? settings().reserve_bytes : 0);
}

Account& Device::account() const { return this_process().gpus[gpu]; }

void Device::charge(Kind kind, int64_t requested, int64_t charged) const {
  const auto attempt = [&] {
    return machine().charge(this_process(), gpu, capacity, kind, {requested, charged});
  };
  if (attempt()) return;
  collect_shared_memory();
  require(attempt(), CUDA_ERROR_OUT_OF_MEMORY);
}

extern "C" CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  static const CUresult result = initialise_once();
  return result == CUDA_SUCCESS && !initialised ? CUDA_ERROR_NOT_INITIALIZED : result;
}

}  // namespace vramtrace::simulator
