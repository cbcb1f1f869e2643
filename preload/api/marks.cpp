// What a job can tell the recorder. It looks these up with dlsym, and so runs without it too.
#include "preload/census/schedule.h"
#include "preload/cuda/lifetime.h"
#include "preload/stacks/capture.h"
#include "preload/trial/trial.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload {

namespace {

void write_mark(Mark mark, const char* name = nullptr) {
  if (!cuda::is_tracking() || this_thread.in_recorder) return;
  guarded([&] {
    trace::write({.amount = stack_table::string_id(name),
                  .stack = capture_stack(NativeFrames::kWithoutPythonLine).id,
                  .op = Op::kMark,
                  .detail = detail_of(mark)});
    if (mark == Mark::kStep) trial::after_mark(mark);
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void vramtrace_step() { write_mark(Mark::kStep); }
void vramtrace_scope_begin(const char* name) { write_mark(Mark::kScope, name); }
void vramtrace_scope_end() { write_mark(Mark::kScopeEnd); }

// Records what keeps the live tensors now. Returns 1 if it did.
int vramtrace_census() {
  bool is_written = false;
  if (cuda::is_tracking() && !this_thread.in_recorder)
    guarded([&] { is_written = census::search_now(); });
  return is_written ? 1 : 0;
}
}
#pragma GCC visibility pop

}  // namespace vramtrace::preload
