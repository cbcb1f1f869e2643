#include "analyzer/frameworks/pools.h"

#include <fmt/core.h>

#include <array>
#include <set>

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

struct Framework {
  std::string_view name;
  std::array<std::string_view, 2> path_parts;  // Of its native libraries.
  std::string_view advice;
  // The setting that leaves nothing hidden, where it is a variable.
  std::string_view variable;
  std::string_view value;
};

constexpr std::array<Framework, 4> kFrameworks = {{
    {"JAX",
     {"/jax_plugins/", "/jaxlib/"},
     "XLA_PYTHON_CLIENT_PREALLOCATE=false shows the pool grow, and "
     "XLA_PYTHON_CLIENT_ALLOCATOR=platform shows each buffer, slowly",
     "XLA_PYTHON_CLIENT_ALLOCATOR",
     "platform"},
    {"TensorFlow",
     {"/libtensorflow", "/_pywrap_tensorflow"},
     "TF_FORCE_GPU_ALLOW_GROWTH=true shows the pool grow, and TF_GPU_ALLOCATOR=cuda_malloc_async "
     "shows each buffer",
     "TF_GPU_ALLOCATOR",
     "cuda_malloc_async"},
    {"RMM", {"/librmm", "/rmm/"}, "rmm.reinitialize(pool_allocator=False) shows each buffer"},
    {"CuPy", {"/cupy/", "/cupy_backends/"}, "cupy.cuda.set_allocator(None) shows each array"},
}};

// The innermost, since one framework may allocate through another.
const Framework* allocator_of(const trace::Records& records, uint32_t stack) {
  uint32_t frame = records.stacks[stack].native;
  for (; frame != 0; frame = records.frames[frame].caller) {
    const std::string& path = records.modules[records.frames[frame].module].path;
    for (const Framework& framework : kFrameworks) {
      const auto& [one, other] = framework.path_parts;
      if (contains_any(path, {one, other})) return &framework;
    }
  }
  return nullptr;
}

}  // namespace

// Being loaded is not enough: many PyTorch jobs import TensorFlow only for its logs.
std::vector<std::string> pool_framework_warnings(const trace::Records& records,
                                                 const ledger::State& state) {
  std::set<const Framework*> found;
  for (const ledger::StackTotals& totals : state.stacks) {
    if (totals.memory == Memory::kDirect) found.insert(allocator_of(records, totals.stack));
  }
  found.erase(nullptr);
  std::vector<std::string> warnings;
  for (const Framework* framework : found) {
    if (records.fact(fmt::format("env:{}", framework->variable)) == framework->value) continue;
    warnings.push_back(fmt::format(
        "where {} keeps a pool of its own, vramtrace sees only the pool, at the lines that made it "
        "grow; {}",
        framework->name, framework->advice));
  }
  return warnings;
}

}  // namespace vramtrace
