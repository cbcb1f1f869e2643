// A handler says what one kind of CUDA call means. A hook makes one for each call, and gives the
// call's arguments to before() and after(), both of which run guarded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>

#include "preload/cuda/account.h"
#include "preload/cuda/api.h"
#include "preload/cuda/collectives.h"
#include "preload/cuda/lifetime.h"
#include "preload/frameworks/allocator.h"
#include "preload/stacks/capture.h"

namespace vramtrace::preload::hooks {

// The driver and the runtime use the same numbers for these.
inline constexpr int kSuccess = CUDA_SUCCESS;
inline constexpr int kOutOfMemory = CUDA_ERROR_OUT_OF_MEMORY;
inline constexpr int kNotInitialised = CUDA_ERROR_NOT_INITIALIZED;

struct Handler {
  // A forked child makes such calls on its way out, without needing CUDA.
  static constexpr bool kCleansUp = false;
  // Whether a null stream is the thread's own, as in the _ptsz entry points.
  bool per_thread_stream = false;

  void before(auto... /*args*/) {}
  void after(int /*result*/, auto... /*args*/) {}

  CUstream explicit_stream(CUstream stream) const {
    return stream == nullptr && per_thread_stream ? CU_STREAM_PER_THREAD : stream;
  }
};

template <size_t kIndex>
auto argument(auto... args) {
  return std::get<kIndex>(std::tuple(args...));
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline uint64_t address_of(CUdeviceptr pointer) { return pointer; }

// For calls that take or return memory.
class MemoryHandler : public Handler {
 public:
  void before(auto... /*args*/) { begin(); }

 protected:
  void begin() {
    // Python frees what is left long before the exit handlers run.
    if (python::is_finalizing()) cuda::shut_down();
    this_thread.driver_saw_memory_call = true;
    under_way_.emplace();
    start_time_ = now();
  }

  cuda::Call finished_call(NativeFrames frames = NativeFrames::kAlways) const {
    const uint64_t time = now();
    const Captured captured = cuda::capture_memory_stack(frames);
    const cuda::Owner owner = captured.in_torch_allocator ? frameworks::torch_allocator_role()
                              : this_thread.grows_pool    ? cuda::Owner::kJobPool
                                                          : cuda::Owner::kJob;
    return {captured.id, owner, time, to_microseconds(time - start_time_),
            captured.in_torch_allocator};
  }

  // Once the call's changes are written, NVML can be read.
  void end_early() { under_way_.reset(); }

 private:
  std::optional<cuda::MemoryCall> under_way_;
  uint64_t start_time_ = 0;
};

}  // namespace vramtrace::preload::hooks
