#include "preload/cuda/own_usage.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace vramtrace::preload::cuda {

namespace {

using Quality = record::Context::Size;

// A change of the whole device outside this range was somebody else's doing.
constexpr int64_t kLeastPlausible = int64_t{16} << 20;
constexpr int64_t kMostPlausible = int64_t{2} << 30;

// gVisor lists the whole sandbox under this pid, so its figure is no one process's.
constexpr uint32_t kSandboxPid = 1;

constinit std::atomic<uint32_t> listed_pid = 0;

const nvml::Holder* find(const std::vector<nvml::Holder>& holders, uint32_t pid) {
  const auto found = std::find_if(holders.begin(), holders.end(),
                                  [&](const nvml::Holder& holder) { return holder.pid == pid; });
  return found != holders.end() ? &*found : nullptr;
}

std::vector<nvml::Holder> newcomers(const Usage& before, const Usage& after) {
  std::vector<nvml::Holder> found = after.holders;
  std::erase_if(found, [&](const nvml::Holder& holder) {
    return find(before.holders, holder.pid) != nullptr;
  });
  return found;
}

// Only a process that had nothing on the GPU is among its newcomers.
void find_own_entry(const Baseline* before, const Usage& after) {
  const bool is_newcomer = before != nullptr && before->known_bytes == 0;
  const auto candidates = is_newcomer ? newcomers(before->usage, after) : after.holders;
  if (find(candidates, getpid()) != nullptr) {
    listed_pid = getpid();
  } else if (is_newcomer && candidates.size() == 1 && candidates[0].pid != kSandboxPid) {
    listed_pid = candidates[0].pid;
  }
}

ContextSize estimate(const Baseline& before, const Usage& after) {
  const std::vector<nvml::Holder> arrived = newcomers(before.usage, after);
  const bool is_newcomer = before.known_bytes == 0;
  int64_t bytes = 0;
  if (is_newcomer && !arrived.empty()) {
    // This process is one of several that started together. The smallest holds least besides.
    bytes = static_cast<int64_t>(std::ranges::min(arrived, {}, &nvml::Holder::bytes).bytes);
  }
  if (bytes < kLeastPlausible && before.usage.device_bytes && after.device_bytes) {
    const int64_t contexts = std::max<int64_t>(1, std::ssize(arrived) + (is_newcomer ? 0 : 1));
    bytes = static_cast<int64_t>(*after.device_bytes - *before.usage.device_bytes) / contexts;
  }
  if (bytes < kLeastPlausible || bytes > kMostPlausible) return {};
  return {Quality::kEstimated, static_cast<uint64_t>(bytes)};
}

}  // namespace

ContextSize measure_context(const Baseline* before, const Usage& after, uint64_t known_bytes) {
  if (listed_pid == 0) find_own_entry(before, after);
  // What no call explained before is no part of this context.
  uint64_t base = known_bytes;
  if (const auto earlier = before != nullptr ? own_bytes(before->usage.holders) : std::nullopt) {
    base += *earlier - before->known_bytes;
  }
  if (const auto total = own_bytes(after.holders); total && *total >= base) {
    return {Quality::kMeasured, *total - base};
  }
  return before != nullptr ? estimate(*before, after) : ContextSize();
}

std::optional<uint64_t> own_bytes(const std::vector<nvml::Holder>& holders) {
  const nvml::Holder* own = listed_pid != 0 ? find(holders, listed_pid) : nullptr;
  if (own == nullptr || own->bytes == 0) return std::nullopt;
  return own->bytes;
}

std::optional<uint64_t> read_own_bytes(int device) {
  return listed_pid != 0 ? own_bytes(nvml::holders(device, listed_pid)) : std::nullopt;
}

void translate_own_pid(std::vector<nvml::Holder>& holders) {
  for (nvml::Holder& holder : holders) {
    if (holder.pid == listed_pid) holder.pid = getpid();
  }
}

}  // namespace vramtrace::preload::cuda
