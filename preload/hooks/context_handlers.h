// Calls that create, select, change and destroy contexts.
#pragma once

#include "preload/cuda/contexts.h"
#include "preload/cuda/incidents.h"
#include "preload/cuda/lifetime.h"
#include "preload/cuda/sampler.h"
#include "preload/cuda/work.h"
#include "preload/hooks/handler.h"

namespace vramtrace::preload::hooks {

class Creation : public Handler {
 protected:
  void begin(CUdevice device, bool primary) {
    device_ = device;
    creation_.emplace(device, primary);
  }

  void finish(int result, const CUcontext* handle) {
    if (!creation_) return;
    const bool is_new = creation_->may_create();
    if (result == kSuccess) creation_->succeeded(handle != nullptr ? *handle : nullptr);
    creation_.reset();
    if (result == kSuccess && is_new) cuda::sample_memory(device_, 0);
    if (result == kOutOfMemory) {
      // A full GPU has no room for a context, whose size is then unknown.
      cuda::write_failure(device_, Memory::kDirect, 0, {capture_stack(NativeFrames::kAlways).id});
    }
  }

 private:
  CUdevice device_ = 0;
  std::optional<cuda::ContextCreation> creation_;
};

// In every ABI the handle comes first and the device last.
template <bool kPrimary>
struct CreateContext : Creation {
  void before(auto... args) { begin(argument<sizeof...(args) - 1>(args...), kPrimary); }
  void after(int result, const CUcontext* handle, auto... /*rest*/) { finish(result, handle); }
};
using RetainPrimary = CreateContext<true>;
using CreateOwnContext = CreateContext<false>;

// It retains the primary context from inside the driver.
struct CreateGreenContext : Creation {
  void before(CUgreenCtx* /*out*/, CUdevResourceDesc /*resources*/, CUdevice device,
              unsigned /*flags*/) {
    begin(device, true);
  }
  void after(int result, const CUgreenCtx* green, CUdevResourceDesc resources, CUdevice device,
             unsigned flags);
};

// Such a stream gives a context handle that may never have been current, so its GPU is noted now.
struct CreateGreenStream : Handler {
  static void after(int result, const CUstream* stream, CUgreenCtx green, unsigned flags,
                    int priority);
};

class Teardown : public MemoryHandler {
 public:
  static constexpr bool kCleansUp = true;

 protected:
  // What the context held unattributed went with it.
  void closed(int device) {
    end_early();
    if (!cuda::has_shut_down()) cuda::sample_memory(device, 0);
  }
};

template <bool kReset>
struct ClosePrimary : Teardown {
  void after(int result, CUdevice device) {
    if (result == kSuccess && cuda::close_primary_context(device, kReset)) closed(device);
  }
};
using ReleasePrimary = ClosePrimary<false>;
using ResetPrimary = ClosePrimary<true>;

struct DestroyGreenContext : Teardown {
  void before(CUgreenCtx green);
  void after(int result, CUgreenCtx /*context*/) {
    if (result != kSuccess) return;
    cuda::for_each_device(cuda::devices_open, [&](int device) {
      if (cuda::close_primary_context(device, false)) closed(device);
    });
  }
};

struct DestroyContext : Teardown {
  void before(CUcontext handle) {
    context = cuda::find_context(handle);
    begin();
  }
  void after(int result, CUcontext /*handle*/) {
    if (result == kSuccess && cuda::close_context(context.id)) closed(context.device);
  }
  cuda::Context context;
};

struct AttachContext : Handler {
  static void after(int result, const CUcontext* handle, unsigned flags);
};

// Undoes a cuCtxAttach, or destroys the context if there is none to undo.
struct DetachContext : Handler {
  static constexpr bool kCleansUp = true;
  void before(CUcontext handle);
  void after(int result, CUcontext handle);
  DestroyContext destroy;
  bool was_attached = false;
};

// A runtime that creates contexts by a private call still has to make them current.
struct BindContext : Handler {
  static constexpr bool kCleansUp = true;
  static void after(int result, auto... /*args*/) {
    if (result == kSuccess) cuda::current_context();
  }
};

struct EnablePeerAccess : Handler {
  static void after(int result, CUcontext peer, unsigned /*flags*/) {
    if (result != kSuccess) return;
    cuda::discover_contexts(true);
    cuda::write_sharing(record::Sharing::Kind::kPeerAccess, cuda::current_context().device,
                        cuda::find_context(peer).device);
  }
};

// The driver may take memory here without saying how much, so NVML is read on both sides.
struct GrowContext : Handler {
  static void before(auto... /*args*/) {
    cuda::sample_hidden_growth(cuda::current_context().device, 0);
  }
  static void after(int result, auto... /*args*/) {
    if (result != kSuccess) return;
    this_thread.module_load = 0;
    cuda::sample_hidden_growth(cuda::current_context().device,
                               capture_stack(NativeFrames::kWithoutPythonLine).id);
  }
};

struct TouchContext : Handler {
  static void after(int result, auto... /*args*/) {
    if (result == kSuccess) cuda::count_touch(cuda::current_context().device);
  }
};

}  // namespace vramtrace::preload::hooks
