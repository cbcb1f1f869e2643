// NCCL's collectives, so that the buffers which each causes have its line. The arguments are only
// passed on, and each is an integer or a pointer.
#include <cstdint>
#include <utility>

#include "preload/cuda/collectives.h"
#include "preload/cuda/lifetime.h"
#include "preload/hooks/export.h"
#include "preload/hooks/runtime_binding.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload::hooks {

namespace {

constexpr int kNcclInternalError = 3;

template <typename... Args>
int call_nccl(const char* symbol, const void* caller, Args... args) {
  const auto real = reinterpret_cast<int (*)(Args...)>(bind_runtime_call(symbol, caller));
  // Reached through a weak reference, in a process with no NCCL.
  return real != nullptr ? real(args...) : kNcclInternalError;
}

class RunningCollective {
 public:
  RunningCollective(StackId stack, const char* name)
      : stack_(stack), api_(this_thread.api, stack != 0 ? name : this_thread.api) {
    if (stack != 0) cuda::running_collective = stack;
  }
  // Another thread's may have begun since.
  ~RunningCollective() { cuda::running_collective.compare_exchange_strong(stack_, 0); }
  RunningCollective(const RunningCollective&) = delete;
  RunningCollective& operator=(const RunningCollective&) = delete;

 private:
  StackId stack_;
  ScopedValue<const char*> api_;
};

template <size_t>
using Word = uintptr_t;

template <const char* kSymbol, typename Indexes>
struct Collective;

template <const char* kSymbol, size_t... kIndex>
struct Collective<kSymbol, std::index_sequence<kIndex...>> {
  static int call(Word<kIndex>... args) {
    ThreadState& thread = this_thread;
    StackId stack = 0;
    if (cuda::is_tracking() && !thread.in_recorder) {
      const ScopedValue api(thread.api, kSymbol);
      guarded([&] { stack = capture_stack(NativeFrames::kWithoutPythonLine).id; });
    }
    if (thread.nccl_groups > 0) thread.grouped_collective = stack;
    const RunningCollective running(stack, kSymbol);
    return call_nccl(kSymbol, __builtin_return_address(0), args...);
  }
};

int start_group() {
  ++this_thread.nccl_groups;
  return call_nccl("ncclGroupStart", __builtin_return_address(0));
}

// A group's collectives run when the outermost ends. One that has none may make a communicator.
int end_group() {
  ThreadState& thread = this_thread;
  if (thread.nccl_groups > 0) --thread.nccl_groups;
  const RunningCollective running(
      thread.nccl_groups == 0 ? std::exchange(thread.grouped_collective, 0) : 0, "ncclGroupEnd");
  return call_nccl("ncclGroupEnd", __builtin_return_address(0));
}

VRAMTRACE_EXPORT(ncclGroupStart, &start_group);
VRAMTRACE_EXPORT(ncclGroupEnd, &end_group);

#define COLLECTIVE(symbol, arguments)         \
  constexpr char symbol_##symbol[] = #symbol; \
  VRAMTRACE_EXPORT(symbol,                    \
                   &Collective<symbol_##symbol, std::make_index_sequence<(arguments)>>::call)
#define CONFIGURABLE(symbol, arguments) \
  COLLECTIVE(symbol, arguments);        \
  COLLECTIVE(symbol##Config, (arguments) + 1)

CONFIGURABLE(ncclAllGather, 6);
CONFIGURABLE(ncclAllReduce, 7);
CONFIGURABLE(ncclAlltoAll, 6);
CONFIGURABLE(ncclBroadcast, 7);
CONFIGURABLE(ncclGather, 7);
CONFIGURABLE(ncclReduce, 8);
CONFIGURABLE(ncclReduceScatter, 7);
CONFIGURABLE(ncclScatter, 7);
COLLECTIVE(ncclBcast, 6);
COLLECTIVE(ncclRecv, 6);
COLLECTIVE(ncclSend, 6);
#undef CONFIGURABLE
#undef COLLECTIVE

}  // namespace
}  // namespace vramtrace::preload::hooks
