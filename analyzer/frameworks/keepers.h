// PyTorch's names on the paths of a census.
#pragma once

#include <string_view>

#include "proto/census.h"

namespace vramtrace {

inline bool is_autograd_context(const Census::Node& node) {
  return node.sort == Census::Sort::kContext;
}

// Such as a model's _forward_hooks.
inline bool is_table_of_hooks(std::string_view attribute) {
  return attribute.starts_with('_') && attribute.ends_with("_hooks");
}

}  // namespace vramtrace
