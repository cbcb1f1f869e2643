// The forms of the exports that exports.cmake generates. This header must not meet NVIDIA's, which
// declare the same names with their real signatures.
#pragma once

#include "simulator/common/support.h"

namespace vramtrace::simulator {
// Queues one kernel on the stream of a library's handle. Each library defines it.
int launch_on_handle(void* handle);
}  // namespace vramtrace::simulator

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names being declared.
#define SIM_REFUSE(name, error)                              \
  extern "C" int name() {                                    \
    static std::atomic_flag told;                            \
    return vramtrace::simulator::refuse(told, #name, error); \
  }

#define SIM_IGNORE(name) \
  extern "C" int name() { return 0; }

#define SIM_LAUNCH(name) \
  extern "C" int name(void* handle) { return vramtrace::simulator::launch_on_handle(handle); }

// No stream function takes a floating-point argument or more than fourteen words, so passing on
// fourteen words forwards any of them, on x86-64 and on aarch64.
#define SIM_WORDS(T) T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l, T m, T n
#define SIM_PER_THREAD(name, legacy)                 \
  extern "C" int legacy(SIM_WORDS(long));            \
  extern "C" int name(SIM_WORDS(long)) {             \
    vramtrace::simulator::per_thread_stream = true;  \
    const int result = legacy(SIM_WORDS());          \
    vramtrace::simulator::per_thread_stream = false; \
    return result;                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)
