// The one way by which memory taken from the driver enters the trace.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "preload/base/clock.h"
#include "preload/base/thread_state.h"
#include "proto/event.h"

namespace vramtrace::preload::cuda {

// Guards all that the recorder knows of contexts, blocks and pools, and orders their events. It is
// never held across one of the job's calls. Functions that need it take an AccountLock.
class AccountLock {
 public:
  AccountLock() { mutex_.lock(); }
  ~AccountLock() { mutex_.unlock(); }
  AccountLock(const AccountLock&) = delete;
  AccountLock& operator=(const AccountLock&) = delete;

 private:
  static inline constinit std::mutex mutex_;
};

// Exists around every call that may change the process's memory, so that a reading from NVML that
// overlaps one can be thrown away.
class MemoryCall {
 public:
  MemoryCall() { ++begun; }
  ~MemoryCall() { ++ended; }
  MemoryCall(const MemoryCall&) = delete;
  MemoryCall& operator=(const MemoryCall&) = delete;

  static inline constinit std::atomic<uint64_t> begun = 0;
  static inline constinit std::atomic<uint64_t> ended = 0;
};

enum class Owner : uint8_t {
  kJob,
  kJobPool,  // See job_pools.h.
  kTorchCache,
  kTorchTensor,  // PyTorch with caching off: each tensor is a call of its own.
};

// A call that took or returned memory.
struct Call {
  StackId stack = 0;
  Owner owner = Owner::kJob;
  uint64_t end_time = 0;
  uint32_t duration_us = 0;
  bool has_allocators_lock = false;  // PyTorch's, for which every other thread's tensors wait.
};

struct Extent {
  uint64_t address = 0;
  uint64_t bytes = 0;
  int device = 0;
  Memory kind = Memory::kDirect;
  bool is_also_tensor = false;
  bool is_managed = false;
  bool is_for_job_pool = false;
};

// Memory straight from the GPU, with the kind that its owner gives it.
Extent device_extent(uint64_t address, uint64_t bytes, int device, Owner owner);

void write_alloc(const AccountLock& lock, const Extent& extent, const Call& call);
void write_free(const AccountLock& lock, const Extent& extent, const Call& call);

// Counts a context that opened or closed.
void add_device_bytes(const AccountLock& lock, int device, int64_t bytes);
// What should be in NVML's figure for this process: contexts, caches and direct memory.
uint64_t device_bytes(const AccountLock& lock, int device);
// The direct memory that is not: NVML charges managed pages to no process, wherever they lie.
uint64_t managed_bytes(const AccountLock& lock, int device);

uint64_t new_synthetic_address();

// An amount that the driver reports only as a total, kept as blocks so that each rise has its line.
class Level {
 public:
  Level(int device, Memory kind) : device_(device), kind_(kind) {}

  uint64_t bytes() const { return bytes_; }
  void set(const AccountLock& lock, uint64_t bytes, StackId stack);

 private:
  struct Rise {
    Extent extent;
    StackId stack;
  };

  void rise(const AccountLock& lock, uint64_t bytes, StackId stack);

  int device_;
  Memory kind_;
  uint64_t bytes_ = 0;
  std::vector<Rise> rises_;
};

}  // namespace vramtrace::preload::cuda
