// PyTorch's files and numbers. This needs nothing else of the recorder, so any part may include it.
#pragma once

#include <cstdint>
#include <string_view>

namespace vramtrace::preload::frameworks {

inline constexpr int8_t kCudaType = 1;  // Of c10::DeviceType.

// Before PyTorch 1.1 the allocator was in one of the last two.
inline bool is_torch_allocator(std::string_view file) {
  return file.starts_with("libc10_cuda") || file.starts_with("libcaffe2_gpu") ||
         file.starts_with("libATen.so");
}

inline bool is_nccl(std::string_view file) { return file.starts_with("libnccl"); }

// The folder of the `torch` package, when `path` is its extension module, and else nothing. Its
// other libraries may lie anywhere: conda keeps them outside the package.
inline std::string_view torch_folder_of(std::string_view path) {
  const size_t module = path.rfind("/torch/_C.");
  return module == std::string_view::npos ? "" : path.substr(0, path.rfind('/'));
}

}  // namespace vramtrace::preload::frameworks
