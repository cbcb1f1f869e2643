// Lends the stack of a backward() call to autograd's threads, which have no Python frames, and
// marks its beginning and end.
//
// execute_with_graph_task runs on the caller's thread until the pass is over, and evaluate_function
// is given the same task on whichever thread runs a node. So concurrent passes stay apart.
#include <array>
#include <atomic>

#include "preload/base/modules.h"
#include "preload/cuda/lifetime.h"
#include "preload/frameworks/returned.h"
#include "preload/hooks/export.h"
#include "preload/stacks/capture.h"
#include "preload/trial/trial.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload::frameworks {

namespace {

// A std::shared_ptr<GraphTask> starts with the task's address.
using TaskReference = const void* const*;

struct Loan {
  std::atomic<const void*> task = nullptr;
  std::atomic<StackId> stack = 0;
};

constinit std::array<Loan, 256> loans;
constinit std::atomic<int> open_loans = 0;

// A checkpoint's inner pass is part of the outer one, and autograd.grad() part of a forward pass.
bool is_step() {
  if (this_thread.backward != 0) return false;
  const python::LiveFrame frame = python::LiveFrame::innermost();
  const python::LiveFrame caller = frame ? frame.caller() : frame;
  return !caller || (!frame.runs("grad") && !caller.runs("grad"));
}

class Lender {
 public:
  explicit Lender(const void* task) {
    if (!cuda::is_tracking() || this_thread.in_recorder) return;
    for (Loan& loan : loans) {
      const void* vacant = nullptr;
      if (!loan.task.compare_exchange_strong(vacant, task)) continue;
      loan_ = &loan;
      ++open_loans;
      guarded([&] {
        loan.stack = capture_stack(NativeFrames::kWithoutPython).id;
        is_step_ = is_step();
        if (is_step_) mark(Mark::kBackward);
      });
      return;
    }
  }
  ~Lender() {
    if (loan_ == nullptr) return;
    if (is_step_) {
      guarded([&] {
        mark(Mark::kBackwardEnd);
        trial::after_mark(Mark::kBackwardEnd);
      });
    }
    --open_loans;
    loan_->task = nullptr;
  }
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;

 private:
  void mark(Mark kind) const {
    trace::write({.stack = loan_->stack, .op = Op::kMark, .detail = detail_of(kind)});
  }

  Loan* loan_ = nullptr;
  bool is_step_ = false;
};

StackId borrow(const void* task) {
  if (open_loans == 0) return 0;
  for (const Loan& loan : loans) {
    if (loan.task == task) return loan.stack;
  }
  return 0;
}

template <NextSymbol& kNext>
Returned execute_with_graph_task(void* engine, TaskReference task, void* root, void* inputs) {
  const Lender lender(*task);
  return kNext.get<decltype(&execute_with_graph_task<kNext>)>()(engine, task, root, inputs);
}

template <NextSymbol& kNext>
void evaluate_function(void* engine, TaskReference task, void* node, void* inputs, void* queue) {
  const StackId lent = borrow(*task);
  const ScopedValue backward(this_thread.backward, lent);
  const ScopedValue<const void*> object(this_thread.node, lent != 0 ? node : nullptr);
  kNext.get<decltype(&evaluate_function<kNext>)>()(engine, task, node, inputs, queue);
}

// clang-format off
// Before PyTorch 1.8 it has no `inputs`; passing on one more register does no harm.
VRAMTRACE_HOOK(execute_1_6, _ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEES2_INS0_4NodeEE, execute_with_graph_task);
VRAMTRACE_HOOK(execute_shared, _ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEES2_INS0_4NodeEEONS0_11InputBufferE, execute_with_graph_task);
VRAMTRACE_HOOK(execute_intrusive, _ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEEN3c1013intrusive_ptrINS0_4NodeENS7_6detail34intrusive_target_default_null_typeIS9_EEEEONS0_11InputBufferE, execute_with_graph_task);
VRAMTRACE_HOOK(evaluate, _ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE, evaluate_function);
// clang-format on

}  // namespace
}  // namespace vramtrace::preload::frameworks
