// Turns each row of the runtime table into an exported function.
#include "preload/cuda/api.h"
// The driver's header must come first.
#include <cuda_runtime_api.h>

#include "preload/cuda/lifetime.h"
#include "preload/hooks/export.h"
#include "preload/hooks/memory_handlers.h"
#include "preload/hooks/runtime_binding.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload::hooks {

namespace {

// Any of these calls may have created a context by a route that the driver hooks do not see.
struct Named : Handler {
  static void after(int /*result*/, auto... /*args*/) { cuda::current_context(); }
};

struct CleanUp : Named {
  static constexpr bool kCleansUp = true;
};

struct OpenAnyDevice : Handler {
  static void after(int /*result*/, auto... /*args*/) { cuda::discover_contexts(true); }
};

struct SetDevice : Handler {
  static void after(int result, int device) {
    cuda::current_context();
    if (result == kSuccess) cuda::choose_device(device);
  }
};

// Counts an allocation that the runtime made without calling the driver's public function.
template <typename Allocation>
struct Backstop : Handler {
  static void after(int result, auto... args) {
    if (this_thread.driver_saw_memory_call) return;
    // A failure may be the context's, which has been written.
    if (result != kSuccess && cuda::current_context().device < 0) return;
    Allocation allocation;
    allocation.before();
    allocation.after(result, args...);
  }
};

// The block is gone by now if the driver's hook saw the free.
struct FreeBackstop : CleanUp {
  static void after(int result, const void* address) {
    cuda::current_context();
    if (this_thread.driver_saw_memory_call) return;
    Free free;
    free.before(address);
    free.after(result);
  }
};

// The call ended and no cuInit has been seen to succeed.
void explain_silence(cudaError_t result, bool cleans_up) {
  if (cuda::is_lost_to_fork()) {
    if (result == kNotInitialised && !cleans_up) cuda::report_use_after_fork();
  } else if (result == cudaErrorInsufficientDriver || result == cudaErrorNoDevice) {
    cuda::after_init(result);
  } else if (result == cudaSuccess && !cleans_up && !cuda::catch_up_with_driver()) {
    cuda::track_without_driver();
  }
}

template <typename Meaning, typename... Args>
[[gnu::noinline]] cudaError_t intercept(const char* symbol, const char* name, const void* caller,
                                        Args... args) {
  const auto real = reinterpret_cast<cudaError_t (*)(Args...)>(bind_runtime_call(symbol, caller));
  // Reached through a weak reference, in a process with no runtime.
  if (real == nullptr) return cudaErrorInitializationError;
  ThreadState& thread = this_thread;
  if (thread.in_runtime || thread.in_driver || thread.in_recorder || trace::is_stopped()) {
    return real(args...);
  }
  const ScopedValue api(thread.api, name);
  const ScopedValue inside(thread.in_runtime, true);
  thread.driver_saw_memory_call = false;
  const uint8_t failures = thread.failures;
  const cudaError_t result = real(args...);
  guarded([&] {
    if (!cuda::is_tracking()) explain_silence(result, Meaning::kCleansUp);
    if (!cuda::is_tracking()) return;
    Meaning::after(result, args...);
    if (result == kOutOfMemory && failures == thread.failures) cuda::write_unsized_failure();
  });
  return result;
}

template <const char* kSymbol, const char* kName, typename Meaning, typename Function>
struct Wrapper;

template <const char* kSymbol, const char* kName, typename Meaning, typename... Args>
struct Wrapper<kSymbol, kName, Meaning, cudaError_t(Args...)> {
  static cudaError_t call(Args... args) {
    return intercept<Meaning>(kSymbol, kName, __builtin_return_address(0), args...);
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the handler is a type
#define RENAMED_HOOK(symbol, function, handler) \
  constexpr char symbol_##symbol[] = #symbol;   \
  constexpr char name_##symbol[] = #function;   \
  VRAMTRACE_EXPORT(symbol,                      \
                   Wrapper<symbol_##symbol, name_##symbol, handler, decltype(function)>::call);
// NOLINTEND(bugprone-macro-parentheses)
#define HOOK(function, handler) RENAMED_HOOK(function, function, handler)
#define STREAM_HOOK(function, suffix, handler) \
  HOOK(function, handler)                      \
  RENAMED_HOOK(function##_##suffix, function, handler)
#include "preload/hooks/runtime_table.h"
#undef HOOK
#undef STREAM_HOOK
#undef RENAMED_HOOK

}  // namespace
}  // namespace vramtrace::preload::hooks
