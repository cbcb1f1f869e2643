#include "analyzer/frameworks/pytorch.h"

#include <algorithm>
#include <string_view>

#include "analyzer/base/numbers.h"
#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

// PyTorch's defaults: for cuBLAS before Hopper (":4096:2:16:8") and since, and for cuBLASLt.
constexpr uint64_t kOddWorkspace = (uint64_t{4096} * 2 + uint64_t{16} * 8) << 10;
constexpr uint64_t kHopperWorkspace = 32 * kMebibyte;
constexpr uint64_t kLtWorkspace = kMebibyte;

constexpr std::string_view kModuleFile = "/torch/nn/modules/module.py";

// CUBLAS_WORKSPACE_CONFIG is ":KIB:COUNT" once or more.
uint64_t bytes_of_workspace_setting(std::string_view rest) {
  const auto next = [&]() -> uint64_t {
    rest.remove_prefix(std::min<size_t>(rest.size(), 1));
    const std::string_view digits = rest.substr(0, rest.find(':'));
    rest.remove_prefix(digits.size());
    return whole_number(digits).value_or(0);
  };
  uint64_t bytes = 0;
  while (!rest.empty()) {
    const uint64_t size = next() << 10;
    bytes += size * next();
  }
  return bytes;
}

}  // namespace

PyTorch::PyTorch(const trace::Records& records)
    : is_used(records.fact("pytorch")),
      configured_workspace_(
          bytes_of_workspace_setting(records.fact("env:CUBLAS_WORKSPACE_CONFIG").value_or(""))) {
  for (const auto& [id, text] : records.strings) {
    for (const std::string_view file : Words{kModuleFile, "/torch/cuda/__init__.py"}) {
      if (text.ends_with(file)) folder_ = text.substr(0, text.size() - file.size()) + "/torch/";
    }
  }
  is_used |= !folder_.empty();
  const auto file_of = [&](const trace::Frame& frame) {
    return std::string(file_name(records.strings[frame.file]));
  };
  for (const auto& [id, frame] : records.frames) {
    if (records.strings[frame.function] != "forward" ||
        !records.strings[records.frames[frame.caller].file].ends_with(kModuleFile)) {
      continue;
    }
    files_with_models_.insert(file_of(frame));
    for (const trace::Frame* at = &frame; at->is_python(); at = &records.frames[at->caller]) {
      if (records.strings[at->function] != "__init__") continue;
      const trace::Frame& caller = records.frames[at->caller];
      constructions_that_run_models_.emplace(file_of(caller), caller.line);
    }
  }
}

bool PyTorch::has_file(const std::string& file) const {
  return !folder_.empty() && file.starts_with(folder_);
}

bool PyTorch::builds_a_model(const Site& site, const Site& caller) const {
  return site.function == "__init__" &&
         files_with_models_.contains(std::string(file_name(site.file))) &&
         !constructions_that_run_models_.contains(
             {std::string(file_name(caller.file)), caller.line});
}

bool PyTorch::may_be_workspace(uint64_t bytes) const {
  return bytes == kOddWorkspace || bytes == configured_workspace_ || bytes == kHopperWorkspace ||
         bytes == kLtWorkspace;
}

bool is_surely_workspace(uint64_t bytes) {
  return bytes == kOddWorkspace || bytes == kOddWorkspace + kLtWorkspace ||
         bytes == kHopperWorkspace + kLtWorkspace;
}

bool is_handle_library(std::string_view library) {
  return is_any(library, {"cuBLAS", "cuDNN", "cuSOLVER", "cuSPARSE"});
}

uint64_t device_bytes_for(uint64_t request, bool is_tensor) {
  constexpr uint64_t kPage = 2 * kMebibyte;
  if (is_tensor && request > kMebibyte && request < 10 * kMebibyte) return 20 * kMebibyte;
  return (std::min(request, UINT64_MAX / 2) + kPage - 1) / kPage * kPage;
}

bool is_join(const trace::Records& records, uint32_t stack) {
  return records.strings[records.stacks[stack].operator_name] == "cat";
}

}  // namespace vramtrace
