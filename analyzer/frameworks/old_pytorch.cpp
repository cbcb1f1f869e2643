#include "analyzer/frameworks/old_pytorch.h"

#include <fmt/core.h>

#include <utility>

#include "analyzer/base/strings.h"

namespace vramtrace {

std::vector<std::string> old_pytorch_warnings(const trace::Records& records,
                                              const ledger::State& state) {
  const std::string version = records.fact("pytorch").value_or("");
  const size_t dot = version.find('.');
  const auto major = whole_number(version.substr(0, dot));
  const auto minor = whole_number(version.substr(dot + 1, version.find('.', dot + 1) - dot - 1));
  if (!major || !minor || std::pair(*major, *minor) >= std::pair(2U, 8U)) return {};
  std::vector<std::string> warnings;
  const auto add = [&](const char* what) {
    warnings.push_back(fmt::format("PyTorch {}.{} does not show {}", *major, *minor, what));
  };
  if (state.failures.empty() && records.exit && records.exit->status != 0)
    add("that a forked child needs CUDA (2.8 and later do), so fork-after-init was not looked for");
  if (!state.failures.empty() && records.shapes.begin() == records.shapes.end())
    add("its tensors' shapes, so the remedies for running out of memory know less");
  return warnings;
}

}  // namespace vramtrace
