/* What a C or C++ job can tell vramtrace. See docs/marks.md.
 *
 * There is nothing to link but libdl. Each call looks for the recorder once, and does nothing when
 * the job is not recorded. They are macros, so that no frame of this file is in a stack. */
#ifndef VRAMTRACE_H
#define VRAMTRACE_H

#include <dlfcn.h>
#include <stddef.h>

/* The job has finished a step. From then on backward() counts no steps. */
#define vramtrace_step() VRAMTRACE_CALL_("vramtrace_step", (void), ())

/* A named part of the job. Scopes nest, and an end closes the thread's latest. */
#define vramtrace_scope_begin(name) VRAMTRACE_CALL_("vramtrace_scope_begin", (const char*), (name))
#define vramtrace_scope_end() VRAMTRACE_CALL_("vramtrace_scope_end", (void), ())

/* What this thread takes from CUDA between these two is the reserve of a pool, and counts as cache.
 * It may come from cudaMalloc, cudaMallocManaged or cuMemCreate, and is freed as usual. */
#define vramtrace_pool_grow_begin() VRAMTRACE_CALL_("vramtrace_pool_grow_begin", (void), ())
#define vramtrace_pool_grow_end() VRAMTRACE_CALL_("vramtrace_pool_grow_end", (void), ())

/* The pool hands out a block of its reserve, on the GPU with that CUDA ordinal. The line that is
 * blamed is the one that called the function which says this. */
#define vramtrace_pool_alloc(address, bytes, device) \
  VRAMTRACE_CALL_("vramtrace_pool_alloc", (const void*, size_t, int), (address, bytes, device))
/* Say this before another thread can be given the block. */
#define vramtrace_pool_free(address) \
  VRAMTRACE_CALL_("vramtrace_pool_free", (const void*), (address))

/* The variable holds its own address until the look-up. The empty asm prevents a tail call, which
 * would take the caller off the stack. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define VRAMTRACE_CALL_(symbol, parameters, arguments)                             \
  do {                                                                             \
    static void* vramtrace_known_ = (void*)&vramtrace_known_;                      \
    void* vramtrace_found_ = __atomic_load_n(&vramtrace_known_, __ATOMIC_RELAXED); \
    if (vramtrace_found_ == (void*)&vramtrace_known_) {                            \
      vramtrace_found_ = dlsym(NULL, symbol);                                      \
      if (!vramtrace_found_) dlerror();                                            \
      __atomic_store_n(&vramtrace_known_, vramtrace_found_, __ATOMIC_RELAXED);     \
    }                                                                              \
    if (vramtrace_found_) {                                                        \
      (__extension__(void(*) parameters) vramtrace_found_) arguments;              \
      __asm__ volatile("");                                                        \
    }                                                                              \
  } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
