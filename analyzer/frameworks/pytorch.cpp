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

// Python gives the class only from 3.11 on. Before that, a whole file counts as one.
std::pair<std::string, std::string> class_of(std::string_view file, std::string_view function) {
  return {std::string(file_name(file)), std::string(function.substr(0, function.rfind('.') + 1))};
}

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
  for (const auto& [id, frame] : records.frames) {
    const std::string& function = records.strings[frame.function];
    if (function.ends_with("forward") &&
        records.strings[records.frames[frame.caller].file].ends_with(kModuleFile)) {
      model_classes_.insert(class_of(records.strings[frame.file], function));
    }
  }
}

bool PyTorch::has_file(const std::string& file) const {
  return !folder_.empty() && file.starts_with(folder_);
}

bool PyTorch::builds_a_model(const Site& site) const {
  return site.bare_function() == "__init__" &&
         model_classes_.contains(class_of(site.file, site.function));
}

bool PyTorch::may_be_workspace(uint64_t bytes) const {
  return bytes == kOddWorkspace || bytes == configured_workspace_ || bytes == kHopperWorkspace ||
         bytes == kLtWorkspace;
}

bool is_surely_workspace(uint64_t bytes) {
  return bytes == kOddWorkspace || bytes == kOddWorkspace + kLtWorkspace ||
         bytes == kHopperWorkspace + kLtWorkspace;
}

uint64_t segment_bytes_for(uint64_t tensor_bytes) {
  return tensor_bytes > kMebibyte && tensor_bytes < 10 * kMebibyte ? 20 * kMebibyte : tensor_bytes;
}

}  // namespace vramtrace
