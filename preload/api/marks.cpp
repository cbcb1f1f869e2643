// What a job can tell the recorder: include/vramtrace.h has the contract.
#include "preload/census/schedule.h"
#include "preload/cuda/job_pools.h"
#include "preload/cuda/lifetime.h"
#include "preload/cuda/scopes.h"
#include "preload/stacks/capture.h"
#include "preload/trial/trial.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload {

namespace {

void record_mark(const auto& body) {
  if (!this_thread.in_recorder && !trace::is_stopped()) guarded(body);
}

StackId stack_of_call(const char* api) {
  const ScopedValue named(this_thread.api, api);
  return capture_stack(NativeFrames::kAlways).id;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void vramtrace_step() {
  if (!cuda::is_tracking()) return;
  record_mark([] {
    trace::write({.stack = capture_stack(NativeFrames::kWithoutPythonLine).id,
                  .op = Op::kMark,
                  .detail = detail_of(Mark::kStep)});
    trial::after_mark(Mark::kStep);
  });
}

void vramtrace_scope_begin(const char* name) {
  record_mark([&] { cuda::enter_scope(name != nullptr ? name : ""); });
}

void vramtrace_scope_end_named(const char* name) {
  record_mark([&] { cuda::leave_scope(name); });
}

void vramtrace_scope_end() {
  record_mark([] { cuda::leave_scope(nullptr); });
}

// Records what keeps the live tensors now. Returns 1 if it did.
int vramtrace_census() {
  bool is_written = false;
  if (cuda::is_tracking()) record_mark([&] { is_written = census::search_now(); });
  return is_written ? 1 : 0;
}

void vramtrace_pool_grow_begin() { this_thread.grows_pool = true; }
void vramtrace_pool_grow_end() { this_thread.grows_pool = false; }

void vramtrace_pool_alloc(const void* address, size_t bytes, int device) {
  if (!cuda::is_tracking() || address == nullptr || bytes == 0) return;
  record_mark([&] {
    const StackId stack = stack_of_call(kJobPoolApi);
    cuda::add_job_pool_block(cuda::AccountLock(),
                             {reinterpret_cast<uintptr_t>(address), bytes, device, Memory::kPooled},
                             stack);
  });
}

void vramtrace_pool_free(const void* address) {
  if (!cuda::is_tracking()) return;
  record_mark([&] {
    const StackId stack = stack_of_call(kJobPoolApi);
    cuda::remove_job_pool_block(cuda::AccountLock(), reinterpret_cast<uintptr_t>(address), stack);
  });
}
}
#pragma GCC visibility pop

}  // namespace vramtrace::preload
