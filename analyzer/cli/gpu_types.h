// The kinds of GPU that can be simulated. docs/simulator.md says where the figures come from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace vramtrace {

struct GpuType {
  std::string_view key;
  std::string_view name;
  unsigned capability;  // Ten times the major version, plus the minor.
  unsigned processors;
  uint64_t total_mib;    // As CUDA reports it, which is less than nvidia-smi does.
  uint64_t context_mib;  // With its modules.
};

// What a bare number of GPUs means.
inline constexpr GpuType kPlainGpu = {"", "GPU", 80, 108, 16384, 343};

struct GpuChoice {
  GpuType type = kPlainGpu;
  std::optional<unsigned> count;
};

// "2", "h100" or "H100:8". Throws std::invalid_argument, with `option` and the known types.
GpuChoice gpu_choice_argument(const std::string& option, const std::string& text);

}  // namespace vramtrace
