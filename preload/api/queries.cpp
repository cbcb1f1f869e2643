// What the Python package asks of its own process's recording, for the pytest plugin and the magic.
#include <algorithm>
#include <optional>

#include "preload/census/schedule.h"
#include "preload/cuda/lifetime.h"
#include "preload/stacks/stack_table.h"
#include "preload/writer/guard.h"
#include "proto/ledger.h"
#include "proto/ledger/scopes.h"

namespace vramtrace::preload {

namespace {

constexpr uint64_t kQueryPatience = 10 * kSecond;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// This process's folder. Null until it has used CUDA, and once recording has stopped.
const char* vramtrace_query_folder() {
  return trace::is_open() ? trace::folder().c_str() : nullptr;
}

int vramtrace_query_stopped() { return trace::is_stopped() ? 1 : 0; }

// The ledger::Rise of the latest open scope of that name. Returns 0 when it is not known.
int vramtrace_query_rise(const char* scope, uint64_t* highest, uint64_t* now) {
  std::optional<ledger::Rise> rise;
  if (!cuda::is_tracking()) {
    if (!trace::is_stopped()) rise.emplace();
  } else if (!this_thread.in_recorder) {
    guarded([&] {
      const uint32_t name = stack_table::string_id(scope);
      trace::read_ledger(true, kQueryPatience, [&](const Ledger& ledger) {
        for (const ledger::OpenScope& open : ledger.state().open_scopes) {
          if (name != 0 && open.name == name) rise = ledger::rise_in(ledger.state(), open);
        }
      });
    });
  }
  if (!rise) return 0;
  *highest = rise->highest;
  *now = rise->now;
  return 1;
}

// Asks for a census once any GPU has `bytes` more of tensors than now. UINT64_MAX cancels that.
void vramtrace_query_keepers_above(uint64_t bytes) {
  guarded([&] {
    census::Ceilings ceilings;
    ceilings.fill(bytes);
    if (bytes != UINT64_MAX && cuda::is_tracking()) {
      trace::read_ledger(true, kQueryPatience, [&](const Ledger& ledger) {
        for (size_t device = 0; device < ceilings.size(); ++device)
          ceilings[device] += ledger.state().devices[device].now.tensor;
      });
    }
    census::search_above(ceilings);
  });
}
}
#pragma GCC visibility pop

}  // namespace vramtrace::preload
