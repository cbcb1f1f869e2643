// Calls that give a GPU work, or wait for it.
#pragma once

#include "preload/cuda/contexts.h"
#include "preload/cuda/first_launches.h"
#include "preload/cuda/graphs.h"
#include "preload/cuda/incidents.h"
#include "preload/cuda/pools.h"
#include "preload/cuda/sampler.h"
#include "preload/cuda/work.h"
#include "preload/hooks/handler.h"

namespace vramtrace::preload::hooks {

template <Work kKind>
struct GiveWork : Handler {
  void before(auto... /*args*/) {
    device = cuda::current_context().device;
    cuda::begin_work(device, kKind);
  }
  void after(int result, auto... /*args*/) const {
    if (result == kSuccess) cuda::count_work(device, kKind, 0);
  }
  int device = -1;
};
using Memset = GiveWork<Work::kMemset>;
using CopyShape = GiveWork<Work::kCopy>;

struct Launch : GiveWork<Work::kKernel> {
  static CUfunction kernel_of(CUfunction kernel, auto... /*rest*/) { return kernel; }
  static CUfunction kernel_of(const CUlaunchConfig* /*shape*/, CUfunction kernel,
                              auto... /*rest*/) {
    return kernel;
  }

  void after(int result, auto... args) const {
    if (result != kSuccess) return;
    GiveWork::after(result);
    const bool is_first = cuda::is_first_launch(kernel_of(args...), device);
    if (!is_first) cuda::vouch_for_launches(device);
    if (const StackId load = std::exchange(this_thread.module_load, 0); load != 0) {
      cuda::sample_hidden_growth(device, load);
    } else if (is_first) {
      cuda::sample_hidden_growth(device, capture_stack(NativeFrames::kWithoutPythonLine).id);
    }
  }
};

// A graph's allocation nodes get their memory when it is uploaded or launched.
template <bool kLaunch>
struct BackGraph : MemoryHandler {
  void before(auto... /*args*/) {
    if (kLaunch) work.before();
    if (cuda::has_graph_memory()) begin();
  }
  void after(int result, CUgraphExec executable, CUstream /*stream*/) {
    if (kLaunch) work.after(result);
    if (!cuda::has_graph_memory()) return;
    const StackId stack = capture_stack(NativeFrames::kWithoutPythonLine).id;
    cuda::refresh_pools(stack);
    end_early();
    if (result == kOutOfMemory) {
      cuda::write_failure(cuda::current_context().device, Memory::kPooled,
                          cuda::graph_bytes(executable), {stack});
    }
  }
  GiveWork<Work::kGraph> work;
};
using LaunchGraph = BackGraph<true>;
using UploadGraph = BackGraph<false>;

struct Copy : CopyShape {
  void after(int result, auto /*to*/, auto /*from*/, size_t bytes, auto... /*stream*/) const {
    if (result == kSuccess) cuda::count_work(device, Work::kCopy, bytes);
  }
};

// Both ends work, whichever context is current: that is how a GPU used for storage shows.
struct CopyBetweenPeers : CopyShape {
  static void after(int result, CUdeviceptr /*to*/, CUcontext to_context, CUdeviceptr /*from*/,
                    CUcontext from_context, size_t bytes, auto... /*stream*/) {
    if (result != kSuccess) return;
    int to_device = cuda::find_context(to_context).device;
    int from_device = cuda::find_context(from_context).device;
    if (to_device < 0 || from_device < 0) {
      cuda::discover_contexts(true);
      from_device = cuda::current_context().device;
    }
    cuda::count_work(from_device, Work::kCopy, bytes);
    if (to_device != from_device) cuda::count_work(to_device, Work::kCopy, bytes);
  }
};

class Waiting : public Handler {
 public:
  void before(auto... /*args*/) { start_time_ = now(); }

 protected:
  // Pools return memory to the GPU when a wait ends.
  void waited(int device, Work kind) const {
    cuda::refresh_pools(cuda::count_wait(device, kind, start_time_));
  }

 private:
  uint64_t start_time_ = 0;
};

template <typename AsyncCopy>
struct Blocking : Waiting {
  void before(auto... /*args*/) {
    copy.before();
    Waiting::before();
  }
  void after(int result, auto... args) const {
    if (result == kSuccess) waited(copy.device, Work::kCopy);
    copy.after(result, args...);
  }
  AsyncCopy copy;
};

struct Synchronise : Waiting {
  static constexpr bool kCleansUp = true;

  void after(int result, auto... args) const {
    if (result == kSuccess) waited(device_of(args...), Work::kSync);
  }
  static int device_of() { return cuda::current_context().device; }
  static int device_of(CUevent /*event*/) { return device_of(); }
  static int device_of(CUcontext context) {
    const int device = cuda::find_context(context).device;
    return device >= 0 ? device : device_of();
  }
  static int device_of(CUstream stream) {
    return __builtin_popcountll(cuda::devices_open) > 1 ? cuda::stream_device(stream) : device_of();
  }
};

}  // namespace vramtrace::preload::hooks
