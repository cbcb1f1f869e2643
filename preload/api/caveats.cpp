// What puts a simulated run in doubt: see proto/caveat.h.
#include <set>
#include <utility>

#include "preload/base/config.h"
#include "preload/base/modules.h"
#include "preload/cuda/account.h"
#include "preload/cuda/lifetime.h"
#include "preload/hooks/export.h"
#include "preload/stacks/capture.h"
#include "preload/trial/trial.h"
#include "preload/writer/guard.h"
#include "preload/writer/records.h"

namespace vramtrace::preload {

namespace {

void write_once(Caveat caveat, StackId stack) {
  static auto& written = *new std::set<std::pair<Caveat, StackId>>;
  const cuda::AccountLock lock;
  if (trace::records_have_room() && written.emplace(caveat, stack).second)
    trace::write_record(record::encode(caveat, stack));
}

void add_caveat(Caveat caveat) {
  if (!cuda::is_tracking() || this_thread.in_recorder) return;
  guarded([&] {
    const StackId stack = capture_stack(NativeFrames::kWithoutPythonLine).id;
    if (caveat == Caveat::kIntegerRead) {
      this_thread.integer_read = stack;
    } else if (caveat == Caveat::kSizeByIntegerRead) {
      write_once(Caveat::kMadeUpSize, this_thread.integer_read);
      write_once(Caveat::kMadeUpSize, stack);
    } else {
      write_once(caveat, stack);
    }
    if (caveat == Caveat::kOptimizer) trial::note_optimizer();
    if (caveat == Caveat::kOptimizerStep) trial::after_optimizer_step();
  });
}

// torch.save ends so, wherever its tensors are by then.
template <NextSymbol& kNext>
void finish_archive(void* writer) {
  kNext.get<decltype(&finish_archive<kNext>)>()(writer);
  if (config().simulated) add_caveat(Caveat::kSave);
}

VRAMTRACE_HOOK(archive, _ZN6caffe29serialize19PyTorchStreamWriter14writeEndOfFileEv,
               finish_archive);

}  // namespace

extern "C" [[gnu::visibility("default")]] void vramtrace_caveat(Caveat caveat) {
  add_caveat(caveat);
}

}  // namespace vramtrace::preload
