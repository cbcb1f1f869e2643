#pragma once

#include <algorithm>

#include "simulator/pytorch/rules.h"

namespace vramtrace::simulator::pytorch {

// PyTorch's, which keeps one for each call and deletes it afterwards.
struct ObserverContext {
  virtual ~ObserverContext() = default;
};

// One operator that is running.
struct Frame : ObserverContext {
  Frame* outer = nullptr;
  std::string_view name;  // Of one of PyTorch's own. Empty for any other, whose kernels are opaque.
  const Rule* rule = nullptr;
  Operands in;
  std::optional<int64_t> count;
  std::optional<bool> flag;
  bool has_launched = false;
  bool is_stale = false;  // One around it has launched a kernel, and not yet said what that wrote.
};

inline bool is_any_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace vramtrace::simulator::pytorch
