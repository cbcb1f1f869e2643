#include "analyzer/frameworks/pools.h"

#include <fmt/core.h>

#include <array>
#include <set>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"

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
     // The allocator named "platform" keeps a pool too in JAX 0.10.
     "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async with XLA_PYTHON_CLIENT_PREALLOCATE=false shows each "
     "array, and so any leak",
     "XLA_PYTHON_CLIENT_ALLOCATOR",
     "cuda_async"},
    {"TensorFlow",
     {"/libtensorflow", "/_pywrap_tensorflow"},
     "TF_FORCE_GPU_ALLOW_GROWTH=true shows the pool grow, and TF_GPU_ALLOCATOR=cuda_malloc_async "
     "shows each buffer",
     "TF_GPU_ALLOCATOR",
     "cuda_malloc_async"},
    {"RMM", {"/librmm", "/rmm/"}, "rmm.reinitialize(pool_allocator=False) shows each buffer"},
    {"CuPy", {"/cupy/", "/cupy_backends/"}, "cupy.cuda.set_allocator(None) shows each array"},
}};
constexpr const Framework& kJaxPool = kFrameworks[0];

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

// Being loaded is not enough: many PyTorch jobs import TensorFlow only for its logs.
std::set<const Framework*> with_pools(const trace::Records& records, const ledger::State& state) {
  std::set<const Framework*> found;
  for (const ledger::StackTotals& totals : state.stacks) {
    if (totals.memory == Memory::kDirect) found.insert(allocator_of(records, totals.stack));
  }
  std::erase_if(found, [&](const Framework* framework) {
    return framework == nullptr ||
           records.fact(fmt::format("env:{}", framework->variable)) == framework->value;
  });
  return found;
}

// Empty if the user has chosen how much JAX takes.
std::string jax_preallocation_warning(const trace::Records& records, const ledger::State& state) {
  if (is_any(records.fact("env:XLA_PYTHON_CLIENT_PREALLOCATE").value_or(""),
             {"false", "False", "0"}) ||
      records.fact("env:XLA_PYTHON_CLIENT_MEM_FRACTION") ||
      records.fact("env:XLA_CLIENT_MEM_FRACTION")) {
    return {};
  }
  std::set<uint16_t> gpus;
  uint64_t bytes = 0;
  for (const ledger::StackTotals& totals : state.stacks) {
    if (totals.memory != Memory::kDirect || !records.gpus.contains(totals.device) ||
        totals.max_bytes * 2 < records.gpus.at(totals.device).total_bytes ||
        allocator_of(records, totals.stack) != &kJaxPool) {
      continue;
    }
    if (gpus.insert(totals.device).second) bytes += totals.max_bytes;
  }
  if (gpus.empty()) return {};
  return fmt::format(
      "JAX took {} in advance, most of {}, whatever the job needs. To leave room for others, set "
      "XLA_PYTHON_CLIENT_PREALLOCATE=false, or a share such as XLA_CLIENT_MEM_FRACTION=.3 "
      "(XLA_PYTHON_CLIENT_MEM_FRACTION in older releases)",
      format_size(bytes), gpus.size() == 1 ? "the GPU" : format_count(gpus.size(), "GPU"));
}

}  // namespace

std::string_view framework_with_pool(const trace::Records& records, const ledger::State& state) {
  const std::set<const Framework*> found = with_pools(records, state);
  return found.empty() ? "" : (*found.begin())->name;
}

std::vector<std::string> pool_framework_warnings(const trace::Records& records,
                                                 const ledger::State& state) {
  std::vector<std::string> warnings;
  for (const Framework* framework : with_pools(records, state)) {
    warnings.push_back(fmt::format(
        "where {} keeps a pool of its own, vramtrace sees only the pool, at the lines that made it "
        "grow; {}",
        framework->name, framework->advice));
  }
  if (std::string warning = jax_preallocation_warning(records, state); !warning.empty())
    warnings.push_back(std::move(warning));
  return warnings;
}

}  // namespace vramtrace
