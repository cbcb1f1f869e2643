// What a process's records show of PyTorch, which is known by its code wherever it is installed.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "analyzer/symbols/site.h"
#include "analyzer/trace/records.h"

namespace vramtrace {

class PyTorch {
 public:
  explicit PyTorch(const trace::Records& records);

  // Whether the file, as a frame names it, is in the `torch` package.
  bool has_file(const std::string& file) const;
  // Whether it is a model's constructor. A frame does not name its class, so that is an __init__
  // in a file with a model's forward(), under which no model was run, as a trainer's may.
  bool builds_a_model(const Site& site, const Site& caller) const;
  // Whether a tensor of this size may be what cuBLAS is given, once for each thread and stream.
  // Some versions take it on the stack of the first product's result, and none frees it.
  bool may_be_workspace(uint64_t bytes) const;

  bool is_used = false;

 private:
  std::string folder_;
  std::set<std::string> files_with_models_;
  std::set<std::pair<std::string, uint32_t>> constructions_that_run_models_;  // File and line.
  uint64_t configured_workspace_ = 0;
};

// Whether one tensor, or the two that cuBLAS and cuBLASLt get, have a size that no other is likely
// to.
bool is_surely_workspace(uint64_t bytes);

// Whether PyTorch makes a handle of that library at its first use, and never destroys it.
bool is_handle_library(std::string_view library);

// What the GPU must have free for a request. CUDA takes memory in pages of 2 MiB, and PyTorch's
// allocator asks for more than a tensor of middle size needs.
uint64_t device_bytes_for(uint64_t request, bool is_tensor);

// Whether the stack's operator joins tensors into one.
bool is_join(const trace::Records& records, uint32_t stack);

}  // namespace vramtrace
