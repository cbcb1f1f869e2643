// dlsym is how every CUDA runtime and library finds the driver.
//
// RTLD_NEXT and RTLD_DEFAULT depend on who calls, which the real dlsym tells from its return
// address. So the exported function only chooses a target and jumps there, leaving no frame.
#include <dlfcn.h>

#include "preload/base/modules.h"
#include "preload/hooks/driver_hooks.h"
#include "preload/hooks/export.h"
#include "preload/writer/guard.h"

// Sanitizers and allocators call dlsym while they start, before anything here may be used.
#define EARLY_CODE __attribute__((no_sanitize("address", "thread", "undefined")))

namespace vramtrace::preload::hooks {

namespace {

using Dlsym = void* (*)(void*, const char*);

#if defined(__x86_64__)
constexpr const char* kFirstGlibcVersion = "GLIBC_2.2.5";
#else
constexpr const char* kFirstGlibcVersion = "GLIBC_2.17";
#endif

Dlsym next_dlsym_found = nullptr;

// Another preloaded library's hook, or else glibc's.
EARLY_CODE Dlsym next_dlsym() {
  Dlsym next = __atomic_load_n(&next_dlsym_found, __ATOMIC_RELAXED);
  if (next != nullptr) return next;
  const auto glibc = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kFirstGlibcVersion));
  __atomic_store_n(&next_dlsym_found, glibc, __ATOMIC_RELAXED);
  next = reinterpret_cast<Dlsym>(glibc(RTLD_NEXT, "dlsym"));
  __atomic_store_n(&next_dlsym_found, next, __ATOMIC_RELAXED);
  return next;
}

EARLY_CODE bool starts_with(const char* text, const char* prefix) {
  while (*prefix != '\0' && *text == *prefix) ++text, ++prefix;
  return *prefix == '\0';
}

// A probe for CUDA or PyTorch must not succeed just because a hook has that name.
bool only_a_hook_has(const char* symbol) {
  bool is_hook = false;
  guarded([&] {
    for_each_module([&](const Module& module) {
      if (module.range().begin != own_range().begin) return false;
      is_hook = module.find(symbol) != nullptr;
      return true;
    });
  });
  return is_hook && later_definitions(symbol).first == nullptr;
}

// Fails as the real look-up would have, with a message for dlerror.
void* find_past_recorder(void* /*handle*/, const char* symbol) {
  void* volatile found = next_dlsym()(RTLD_NEXT, symbol);  // Not a tail call: we are the caller.
  return found;
}

void* find_in_library(void* handle, const char* symbol) {
  void* found = next_dlsym()(handle, symbol);
  if (own_range().contains(found)) {
    return only_a_hook_has(symbol) ? find_past_recorder(handle, symbol) : found;
  }
  // WSL's driver looks up its own functions.
  if (found != nullptr && !this_thread.in_driver) {
    guarded([&] { found = wrap_driver_symbol(symbol, found); });
  }
  return found;
}

[[gnu::noinline]] Dlsym choose_for_hooked_name(const void* handle, const char* symbol) {
  if (this_thread.in_recorder) return next_dlsym();
  if (handle != RTLD_DEFAULT && handle != RTLD_NEXT) return find_in_library;
  if (!only_a_hook_has(symbol)) return next_dlsym();
  // The executable, or a library preloaded ahead of us, may have it too.
  return own_range().contains(next_dlsym()(RTLD_DEFAULT, symbol)) ? find_past_recorder
                                                                  : next_dlsym();
}

[[gnu::used]] Dlsym choose_dlsym(const void* handle,
                                 const char* symbol) asm("vramtrace_choose_dlsym");

EARLY_CODE Dlsym choose_dlsym(const void* handle, const char* symbol) {
  const bool may_be_hooked =
      symbol != nullptr && (starts_with(symbol, "cu") || starts_with(symbol, "_ZN3c10") ||
                            starts_with(symbol, "_ZN5torch") || starts_with(symbol, "_ZN2at") ||
                            starts_with(symbol, "nccl"));
  return may_be_hooked ? choose_for_hooked_name(handle, symbol) : next_dlsym();
}

#if defined(__x86_64__)
VRAMTRACE_ASSEMBLY_FUNCTION("dlsym", R"(
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call vramtrace_choose_dlsym
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
)");
#else
VRAMTRACE_ASSEMBLY_FUNCTION("dlsym", R"(
  stp x29, x30, [sp, -32]!
  .cfi_adjust_cfa_offset 32
  .cfi_rel_offset x29, 0
  .cfi_rel_offset x30, 8
  stp x0, x1, [sp, 16]
  bl vramtrace_choose_dlsym
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  .cfi_adjust_cfa_offset -32
  .cfi_restore x29
  .cfi_restore x30
  br x16
)");
#endif

}  // namespace
}  // namespace vramtrace::preload::hooks
