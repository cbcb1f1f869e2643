// Operators that a stack names. A tensor that torch.cat makes ever larger is being added to, and
// one that another operator makes ever larger only follows its input.
#include <cstdint>

#include "preload/base/modules.h"
#include "preload/base/thread_state.h"
#include "preload/frameworks/returned.h"
#include "preload/hooks/export.h"

namespace vramtrace::preload::frameworks {

namespace {

template <NextSymbol& kNext>
Returned concatenate(const void* tensors, int64_t dimension) {
  const ScopedValue<const char*> running(this_thread.operator_name, "cat");
  return kNext.get<decltype(&concatenate<kNext>)>()(tensors, dimension);
}

// From PyTorch 1.13. torch.stack and its kin call it too.
VRAMTRACE_HOOK(cat, _ZN2at4_ops3cat4callERKN3c108IListRefINS_6TensorEEEl, concatenate);

}  // namespace
}  // namespace vramtrace::preload::frameworks
