// Module._call_impl begins by asking whether TorchScript is tracing. That question is the one
// native call that every entry into a module makes, and frames alone cannot tell one call from the
// next.
#include "preload/frameworks/models.h"

#include <array>
#include <atomic>
#include <string_view>
#include <utility>

#include "preload/base/modules.h"
#include "preload/census/schedule.h"
#include "preload/cuda/lifetime.h"
#include "preload/frameworks/libraries.h"
#include "preload/hooks/export.h"
#include "preload/stacks/capture.h"
#include "preload/trial/trial.h"
#include "preload/writer/guard.h"

namespace vramtrace::preload::frameworks {

namespace {

using python::LiveFrame;

constexpr std::string_view kCall = "_call_impl";
// From PyTorch 2.1 this calls the above, whose own `self` is shared with a closure.
constexpr std::string_view kWrapper = "_wrapped_call_impl";

bool has_call(LiveFrame frame) {
  while (frame && !frame.runs(kCall)) frame = frame.caller();
  return static_cast<bool>(frame);
}

LiveFrame outermost_call() {
  LiveFrame call;
  for (LiveFrame frame = LiveFrame::innermost(); frame; frame = frame.caller()) {
    if (frame.runs(kCall) || frame.runs(kWrapper)) call = frame;
  }
  return call;
}

// Where an object is, if it was lately called as a model. These pointers are only ever compared.
std::atomic<const void*>& slot_of(const void* object) {
  static constinit std::array<std::atomic<const void*>, 1021> models = {};
  return models[reinterpret_cast<uintptr_t>(object) % models.size()];
}

// Inside an operator it always reads as off.
uint16_t autocast_flag() {
  static const auto is_enabled = reinterpret_cast<bool (*)(int8_t)>(
      later_definitions("_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE").first);
  return is_enabled != nullptr && is_enabled(kCudaType) ? kAutocast : 0;
}

// Every operator asks too, but from other places, which one comparison rules out.
void note_question(const void* asker) {
  static constinit std::atomic<const void*> module_asker = nullptr;
  const void* known = module_asker.load(std::memory_order_relaxed);
  if ((known != nullptr && known != asker) || !cuda::is_tracking()) return;
  ThreadState& thread = this_thread;
  if (thread.in_recorder || thread.serves_model || thread.backward != 0) return;
  const LiveFrame frame = LiveFrame::innermost();
  if (!frame || !frame.runs(kCall)) return;
  if (known == nullptr) module_asker = asker;
  if (has_call(frame.caller())) return;
  guarded([&] {
    thread.model_call = capture_stack(NativeFrames::kWithoutPython).id;
    thread.model_flags =
        gradient_flag() | autocast_flag() | census::read_model(outermost_call().first_argument());
  });
}

template <NextSymbol& kNext>
const void* get_tracing_state() {
  note_question(__builtin_return_address(0));
  return kNext.get<const void* (*)()>()();
}

VRAMTRACE_HOOK(tracing_state, _ZN5torch3jit6tracer15getTracingStateEv, get_tracing_state);

}  // namespace

bool is_in_model() { return this_thread.serves_model || has_call(LiveFrame::innermost()); }

void mark_model_call() {
  const StackId call = std::exchange(this_thread.model_call, 0);
  const LiveFrame frame = call != 0 ? outermost_call() : LiveFrame();
  const void* model = frame ? frame.first_argument() : nullptr;
  if (model == nullptr) return;
  trace::write({.address = reinterpret_cast<uintptr_t>(model),
                .amount = stack_table::string_id(python::class_of(model)),
                .stack = call,
                .op = Op::kMark,
                .detail = detail_of(Mark::kModelCall),
                .flags = this_thread.model_flags});
  trial::after_mark(Mark::kModelCall);
  slot_of(model).store(model, std::memory_order_relaxed);
  LiveFrame caller = frame.caller();
  // From Python 3.12, a call through C leaves a frame of the interpreter's own.
  if (caller && (caller.name().empty() || caller.name() == "<interpreter trampoline>"))
    caller = caller.caller();
  const void* owner = caller ? caller.first_argument() : nullptr;
  if (owner == nullptr || owner == model || slot_of(owner).load(std::memory_order_relaxed) != owner)
    return;
  trace::write({.address = reinterpret_cast<uintptr_t>(owner),
                .stack = call,
                .op = Op::kMark,
                .detail = detail_of(Mark::kModelUse)});
}

uint16_t gradient_flag() {
  static const auto is_enabled =
      reinterpret_cast<bool (*)()>(later_definitions("_ZN3c108GradMode10is_enabledEv").first);
  return is_enabled == nullptr || is_enabled() ? 0 : kNoGradients;
}

}  // namespace vramtrace::preload::frameworks
