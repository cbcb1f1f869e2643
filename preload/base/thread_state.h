// What the recorder knows about the calling thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "proto/format.h"
#include "proto/ledger/flat_map.h"

namespace vramtrace::preload {

using StackId = uint32_t;

// The large parts. They live on the heap: static TLS is scarce, and a thread's stack may be small.
struct ThreadScratch {
  struct Binding {
    uint64_t key = 0;    // The address of the call.
    uint32_t group = 0;  // Which function: one call can reach several, as libffi's does.
    uint32_t module_epoch = 0;
    void* target = nullptr;
  };

  std::array<void*, format::kMaxStackDepth> return_addresses;
  uintptr_t stack_begin = 0;
  uintptr_t stack_end = 0;
  uint32_t path_misses = 0;
  ledger::FlatMap<Binding> bindings;
};

// The tensor for which PyTorch is about to ask its allocator.
struct NewTensor {
  const int64_t* sizes = nullptr;
  uint8_t dimensions = 0;
  uint8_t dtype = 0;  // See proto/tensors.h.
};

// The last launch that was looked at in full. See cuda/routine_launches.h.
struct RoutineLaunches {
  uint64_t ticks = 0;
  const void* context = nullptr;
  std::atomic<uint64_t>* count = nullptr;
  int device = 0;
};

struct ThreadState {
  bool in_recorder = false;  // Hooks reached from here on only forward.
  bool in_driver = false;    // Inside a driver call that a hook has already seen.
  bool in_runtime = false;
  bool serves_model = false;  // It was started inside a model's call, as DataParallel's are.
  bool driver_saw_memory_call = false;  // During the current runtime call.
  bool ran_out = false;                 // PyTorch is about to raise its out-of-memory error.
  bool grows_pool = false;  // What it takes from CUDA now is for a pool of the job's own.
  uint8_t fork_gate_depth = 0;
  bool in_autocast = false;  // Autocast is converting a tensor.
  uint16_t model_flags = 0;  // Of the last `model_call`.
  uint8_t failures = 0;      // How many it has written, so that one call writes only one.
  uint8_t nccl_groups = 0;   // Open ones.
  uint32_t id = 0;
  const char* api = nullptr;  // The outermost hooked function.

  StackId origin = 0;
  StackId backward = 0;
  const void* node = nullptr;  // That autograd is running.
  const char* operator_name = nullptr;
  NewTensor new_tensor;
  const void* converted =
      nullptr;                // The TensorImpl that is being copied to another dtype or device.
  StackId model_call = 0;     // From the call of an outermost model until its first tensor.
  uint64_t run_delay_ns = 0;  // The time that it had waited for a processor, at its last gap.
  StackId module_load = 0;    // Set by CUPTI, until the memory that the module took is sampled.

  StackId integer_read = 0;        // Its latest of an integer that a simulator made up.
  StackId grouped_collective = 0;  // The latest in the open group.
  uint32_t unlisted_failure = 0;   // The id of its latest that lacks NVML's list of processes.

  // The last cudaSetDevice.
  int chosen_device = -1;
  StackId choice_stack = 0;
  uint64_t choice_time = 0;

  // The last context that was looked up.
  const void* context = nullptr;
  uint32_t context_generation = 0;
  uint32_t context_id = 0;
  int context_device = 0;

  RoutineLaunches routine;
  ThreadScratch* scratch = nullptr;
};

// Initial-exec, since the other models may call malloc on a thread's first access.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadState this_thread;

uint32_t read_thread_id();
inline uint32_t thread_id() { return this_thread.id != 0 ? this_thread.id : read_thread_id(); }

ThreadScratch& create_scratch();
inline ThreadScratch& thread_scratch() {
  return this_thread.scratch != nullptr ? *this_thread.scratch : create_scratch();
}

// Gives a variable a value until the end of the scope, also when an exception passes.
template <typename T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value) : variable_(variable), before_(variable) { variable = value; }
  ~ScopedValue() { variable_ = before_; }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T before_;
};

}  // namespace vramtrace::preload
