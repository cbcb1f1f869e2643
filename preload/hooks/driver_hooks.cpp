// Turns each row of the driver table into wrappers, and hands them out by the three ways in.
#include "preload/hooks/driver_hooks.h"

#include <array>
#include <atomic>
#include <concepts>
#include <string_view>
#include <type_traits>

#include "preload/base/modules.h"
#include "preload/cuda/lifetime.h"
#include "preload/cuda/routine_launches.h"
#include "preload/hooks/context_handlers.h"
#include "preload/hooks/export.h"
#include "preload/hooks/handle_handlers.h"
#include "preload/hooks/memory_handlers.h"
#include "preload/hooks/virtual_memory_handlers.h"
#include "preload/hooks/work_handlers.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload::hooks {

namespace {

// These two work before tracking begins, so they have no handler of the usual kind.
struct Initialise {};
struct GetProcAddress {};

// Each way in keeps its own pointer, since another interposer may stand on one and not another.
enum Lookup : uint8_t { kByDlsym, kByProcAddress, kLookups };

struct Row {
  const char* symbol;
  std::string_view base;
  int version;
  bool per_thread;
  NextSymbol linked;
  std::array<std::atomic<void*>, kLookups> found = {};
  std::array<std::atomic<uint32_t>, kLookups> found_in_epoch = {};
};

using Resolver = void* (*)(void* context, const char* base, int version, uint64_t flags);
void* wrap_proc_address(const char* base, int version, uint64_t flags, void* real, Resolver resolve,
                        void* context);

template <typename... Args>
[[gnu::always_inline]] inline CUresult call_driver(CUresult (*real)(Args...), Args... args) {
  const ScopedValue inside(this_thread.in_driver, true);
  return real(args...);
}

template <typename Meaning, typename... Args>
void conclude(Meaning& handler, bool was_tracking, CUresult result, Args... args) {
  if (was_tracking && cuda::is_tracking()) {
    const uint8_t failures = this_thread.failures;
    guarded([&] { handler.after(result, args...); });
    if (result == kOutOfMemory && failures == this_thread.failures)
      guarded(cuda::write_unsized_failure);
  } else if (!Meaning::kCleansUp && result == kNotInitialised && cuda::is_lost_to_fork()) {
    guarded(cuda::report_use_after_fork);
  }
}

template <std::derived_from<Handler> Meaning, typename... Args>
CUresult observe(Meaning& handler, CUresult (*real)(Args...), Args... args) {
  bool tracking = cuda::is_tracking();
  if (!tracking) guarded([&] { tracking = cuda::catch_up_with_driver(); });
  if (tracking) guarded([&] { handler.before(args...); });
  const CUresult result = call_driver(real, args...);
  conclude(handler, tracking, result, args...);
  return result;
}

CUresult observe(Initialise& /*handler*/, PFN_cuInit_v2000 real, unsigned flags) {
  cuda::before_init();
  const CUresult result = call_driver(real, flags);
  guarded([&] { cuda::after_init(result); });
  return result;
}

template <typename... Status>
CUresult observe(GetProcAddress& /*handler*/,
                 CUresult (*real)(const char*, void**, int, cuuint64_t, Status...),
                 const char* base, void** function, int version, cuuint64_t flags,
                 Status... status) {
  const CUresult result = call_driver(real, base, function, version, flags, status...);
  if (result != CUDA_SUCCESS || base == nullptr || function == nullptr || *function == nullptr) {
    return result;
  }
  const Resolver resolve = [](void* context, const char* name, int abi, uint64_t mode) {
    void* found = nullptr;
    CUdriverProcAddressQueryResult ignored;
    reinterpret_cast<decltype(real)>(context)(name, &found, abi, mode,
                                              static_cast<Status>(&ignored)...);
    return found;
  };
  guarded([&] {
    *function =
        wrap_proc_address(base, version, flags, *function, resolve, reinterpret_cast<void*>(real));
  });
  return result;
}

template <typename Meaning, typename... Args>
[[gnu::noinline]] CUresult intercept_in_full(const Row& row, void* target, Args... args) {
  const auto real = reinterpret_cast<CUresult (*)(Args...)>(target);
  // Reached through a weak reference, in a process with no driver.
  if (real == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
  ThreadState& thread = this_thread;
  if (thread.in_driver || thread.in_recorder || trace::is_stopped()) return real(args...);

  const ScopedValue api(thread.api, thread.api != nullptr ? thread.api : row.symbol);
  Meaning handler;
  if constexpr (std::is_base_of_v<Handler, Meaning>) handler.per_thread_stream = row.per_thread;
  return observe(handler, real, args...);
}

[[gnu::noinline]] void conclude_launch(const Row& row, CUresult result, CUfunction kernel) {
  ThreadState& thread = this_thread;
  const ScopedValue api(thread.api, thread.api != nullptr ? thread.api : row.symbol);
  Launch handler;
  handler.device = thread.routine.device;
  conclude(handler, true, result, kernel);
}

template <typename Meaning, typename... Args>
[[gnu::always_inline]] inline CUresult intercept(const Row& row, void* target, Args... args) {
  if constexpr (std::is_same_v<Meaning, Launch>) {
    CUfunction kernel = Launch::kernel_of(args...);
    if (target != nullptr && cuda::is_routine_launch(kernel)) {
      const CUresult result = call_driver(reinterpret_cast<CUresult (*)(Args...)>(target), args...);
      if (result != CUDA_SUCCESS || !cuda::count_routine_launch())
        conclude_launch(row, result, kernel);
      return result;
    }
  }
  return intercept_in_full<Meaning>(row, target, args...);
}

template <Row& kRow, typename Meaning, typename Function>
struct Wrappers;

template <Row& kRow, typename Meaning, typename... Args>
struct Wrappers<kRow, Meaning, CUresult (*)(Args...)> {
  static CUresult linked(Args... args) {
    return intercept<Meaning>(kRow, kRow.linked.get(), args...);
  }

  template <Lookup kLookup>
  static CUresult looked_up(Args... args) {
    return intercept<Meaning>(kRow, kRow.found[kLookup].load(std::memory_order_acquire), args...);
  }

  static void* for_lookup(Lookup lookup) {
    return reinterpret_cast<void*>(lookup == kByDlsym ? looked_up<kByDlsym>
                                                      : looked_up<kByProcAddress>);
  }
};

struct Hook {
  Row* row;
  void* (*wrapper)(Lookup);
};

#define HOOK(symbol, base, version, handler) \
  ROW(symbol, #base, version, false, PFN_##base##_v##version, handler)
#define STREAM_HOOK(symbol, base, version, suffix, suffix_version, handler)                      \
  HOOK(symbol, base, version, handler)                                                           \
  ROW(symbol##_##suffix, #base, suffix_version, true, PFN_##base##_v##suffix_version##_##suffix, \
      handler)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define ROW(symbol, base, version, per_thread, type, handler)                             \
  constinit Row row_##symbol = {#symbol, base, version, per_thread, NextSymbol(#symbol)}; \
  using wrappers_##symbol = Wrappers<row_##symbol, handler, type>;                        \
  VRAMTRACE_EXPORT(symbol, wrappers_##symbol::linked);
// NOLINTEND(bugprone-macro-parentheses)
#include "preload/hooks/driver_table.h"
#undef ROW

#define ROW(symbol, ...) {&row_##symbol, wrappers_##symbol::for_lookup},
constexpr Hook kHooks[] = {
#include "preload/hooks/driver_table.h"
};
#undef ROW
#undef HOOK
#undef STREAM_HOOK

// A wrapper can stand for one function only. A second library's is handed out as it is.
void* wrap(const Hook& hook, Lookup lookup, void* real) {
  Row& row = *hook.row;
  void* known = nullptr;
  const uint32_t epoch = module_epoch;
  if (!row.found[lookup].compare_exchange_strong(known, real) && known != real) {
    const auto holds_known = [&](const Module& module) { return module.range().contains(known); };
    if (row.found_in_epoch[lookup] == epoch || for_each_module(holds_known)) return real;
    row.found[lookup] = real;
  }
  row.found_in_epoch[lookup] = epoch;
  return hook.wrapper(lookup);
}

// The driver answers with the newest ABI at or below the version asked for. That may be one newer
// than any row, so a row fits only if asking for the row's own version gives the same function.
void* wrap_proc_address(const char* base, int version, uint64_t flags, void* real, Resolver resolve,
                        void* context) {
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  // Rows run from old to new, with a per-thread form after its plain one.
  for (const Hook* hook = std::end(kHooks); hook-- != std::begin(kHooks);) {
    const Row& row = *hook->row;
    if (row.base != base || (row.per_thread && !per_thread)) continue;
    // A driver may give the per-thread form for any version that has the plain one.
    if (row.version > version && (!row.per_thread || (hook - 1)->row->version > version)) continue;
    const uint64_t row_flags = row.per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    const bool exact = row.version == version && row.per_thread == per_thread;
    if (exact || resolve(context, base, row.version, row_flags) == real) {
      return wrap(*hook, kByProcAddress, real);
    }
  }
  return real;
}

}  // namespace

void* wrap_driver_symbol(const char* symbol, void* real) {
  for (const Hook& hook : kHooks) {
    if (std::string_view(symbol) == hook.row->symbol) return wrap(hook, kByDlsym, real);
  }
  return real;
}

}  // namespace vramtrace::preload::hooks
