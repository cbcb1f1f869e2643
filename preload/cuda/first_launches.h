// A kernel's first launch on a GPU loads its module and may enlarge every thread's stack there.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "preload/stacks/hash.h"

namespace vramtrace::preload::cuda {

inline constinit std::array<std::atomic<uint64_t>, 1 << 14> launched_kernels = {};

inline uint64_t launch_key(const void* kernel, int device) {
  Hash hash;
  hash.add(kernel, device);
  return hash.value() | 1;
}

// It may miss one that was.
inline bool was_launched(const void* kernel, int device) {
  const uint64_t key = launch_key(kernel, device);
  return launched_kernels[(key >> 32) % launched_kernels.size()].load(std::memory_order_relaxed) ==
         key;
}

// A kernel that finds no room counts as launched.
inline bool is_first_launch(const void* kernel, int device) {
  constexpr uint64_t kProbes = 4;
  const uint64_t key = launch_key(kernel, device);
  for (uint64_t probe = 0; probe < kProbes; ++probe) {
    std::atomic<uint64_t>& slot = launched_kernels[((key >> 32) + probe) % launched_kernels.size()];
    uint64_t held = slot.load(std::memory_order_relaxed);
    if (held == 0 && slot.compare_exchange_strong(held, key)) return true;
    if (held == key) break;
  }
  return false;
}

}  // namespace vramtrace::preload::cuda
