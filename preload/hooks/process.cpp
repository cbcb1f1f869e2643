// The process's own life: start-up, threads, its variables, unloading, fork and exit.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "preload/base/config.h"
#include "preload/base/fork_gate.h"
#include "preload/base/modules.h"
#include "preload/cuda/facts.h"
#include "preload/cuda/lifetime.h"
#include "preload/cuda/work.h"
#include "preload/frameworks/models.h"
#include "preload/hooks/export.h"
#include "preload/stacks/capture.h"
#include "preload/stacks/native_stack.h"
#include "preload/stacks/python_hash.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload::hooks {

namespace {

struct ThreadStart {
  void* (*routine)(void*);
  void* argument;
  StackId origin;
  bool serves_model;
};

void* run_thread(void* boxed) {
  const ThreadStart start = *static_cast<ThreadStart*>(boxed);
  delete static_cast<ThreadStart*>(boxed);
  this_thread.origin = start.origin;
  this_thread.serves_model = start.serves_model;
  return start.routine(start.argument);
}

// An allocator starts threads from inside malloc, where the recorder must not take memory.
constinit std::atomic<bool> started = false;

// Threads are often older than CUDA, so this happens whether or not a trace is open.
template <NextSymbol& kNext>
int create_thread(pthread_t* thread, const pthread_attr_t* attributes, void* (*routine)(void*),
                  void* argument) {
  const auto real = kNext.get<decltype(&pthread_create)>();
  ThreadStart* start = nullptr;
  if (started && !this_thread.in_recorder && !this_thread.in_driver && !trace::is_stopped()) {
    guarded([&] {
      python::look_for_interpreter();
      const StackId stack = capture_stack(NativeFrames::kWithoutPythonLine).id;
      start = new ThreadStart{routine, argument, stack_table::as_origin(stack),
                              frameworks::is_in_model()};
    });
  }
  if (start == nullptr) return real(thread, attributes, routine, argument);
  const int error = real(thread, attributes, run_thread, start);
  if (error != 0) delete start;
  return error;
}

uint64_t count_unloads() {
  uint64_t count = 0;
  for_each_module([&count](const Module& module) {
    count = module.unloads_so_far();
    return true;
  });
  return count;
}

template <NextSymbol& kNext>
int close_library(void* handle) {
  const auto real = kNext.get<decltype(&dlclose)>();
  const native::UnloadInProgress unloading;
  const uint64_t unloads = count_unloads();
  const int result = real(handle);
  if (count_unloads() == unloads) return result;
  ++module_epoch;
  if (!this_thread.in_recorder && !trace::is_stopped()) {
    guarded([] {
      if (python::forget_unloaded_interpreter()) python::forget_code_objects();
      if (stack_table::forget_unloaded_modules()) native::retire_fast_unwinder();
      ++module_epoch;
    });
  }
  return result;
}

// This is how multiprocessing's workers end. It may run in a signal handler, or after vfork.
template <NextSymbol& kNext>
[[noreturn]] void exit_at_once(int status) {
  if (trace::belongs_to_this_process() && !this_thread.in_recorder) {
    if (cuda::is_tracking()) {
      cuda::write_work_counts();
      trace::write({.op = Op::kShutdown});
    }
    trace::finish_at_once(status);
  }
  if (const auto real = kNext.known<decltype(&_exit)>()) real(status);
  for (;;) syscall(SYS_exit_group, status);
}

// For setenv, whose first argument is a name, and putenv, whose only one is "NAME=VALUE".
template <NextSymbol& kNext, typename... Rest>
int set_variable(const char* text, Rest... rest) {
  const int result = kNext.get<int (*)(const char*, Rest...)>()(text, rest...);
  if (result == 0 && cuda::is_tracking() && !this_thread.in_recorder) {
    guarded([&] { cuda::note_assignment({text, std::strcspn(text, "=")}); });
  }
  return result;
}

constinit NextSymbol next_setenv("setenv");
VRAMTRACE_EXPORT(setenv,
                 static_cast<int (*)(const char*, const char*, int)>(&set_variable<next_setenv>));
constinit NextSymbol next_putenv("putenv");
VRAMTRACE_EXPORT(putenv, static_cast<int (*)(const char*)>(&set_variable<next_putenv>));
VRAMTRACE_HOOK(next_pthread_create, pthread_create, create_thread);
VRAMTRACE_HOOK(next_dlclose, dlclose, close_library);
VRAMTRACE_HOOK(next_exit, _exit, exit_at_once);
VRAMTRACE_HOOK(next_c_exit, _Exit, exit_at_once);

void before_fork() {
  if (!this_thread.in_recorder) guarded(cuda::before_fork);
  close_fork_gate();
}

void in_child() {
  const ScopedValue keep_errno(errno, errno);
  restart_clock();
  this_thread.id = 0;
  trace::forget_parent();
  cuda::after_fork_in_child();
  if (!open_fork_gate_in_child()) trace::state = trace::State::kStopped;
}

void at_exit(int status, void* /*unused*/) {
  guarded([&] {
    cuda::shut_down();
    if (cuda::is_tracking()) cuda::write_work_counts();
    trace::finish(status);
  });
}

// The loader registers its own exit handler later, so ours runs after every library's destructors.
[[gnu::constructor]] void start_up() {
  guarded([] {
    start_clock();
    config();
    next_exit.get();
    next_c_exit.get();
    pthread_atfork(before_fork, open_fork_gate_in_parent, in_child);
    on_exit(at_exit, nullptr);
    started = true;
  });
}

}  // namespace
}  // namespace vramtrace::preload::hooks
