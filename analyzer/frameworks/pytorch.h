// What a process's records show of PyTorch, which is known by its code wherever it is installed.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>

#include "analyzer/symbols/site.h"
#include "analyzer/trace/records.h"

namespace vramtrace {

class PyTorch {
 public:
  explicit PyTorch(const trace::Records& records);

  // Whether the file, as a frame names it, is in the `torch` package.
  bool has_file(const std::string& file) const;
  // Whether it is the __init__ of a class that was seen to be called as a torch.nn.Module.
  bool builds_a_model(const Site& site) const;
  // Whether a tensor of this size may be what cuBLAS is given, once for each thread and stream.
  // Some versions take it on the stack of the first product's result, and none frees it.
  bool may_be_workspace(uint64_t bytes) const;

  bool is_used = false;

 private:
  std::string folder_;
  std::set<std::pair<std::string, std::string>> model_classes_;  // A file's name, and "Class.".
  uint64_t configured_workspace_ = 0;
};

// Whether one tensor, or the two that cuBLAS and cuBLASLt get, have a size that no other is likely
// to.
bool is_surely_workspace(uint64_t bytes);

// What PyTorch's allocator asks CUDA for, to hold a tensor of that size.
uint64_t segment_bytes_for(uint64_t tensor_bytes);

}  // namespace vramtrace
