// The simulated machine as the VRAMTRACE_SIM_* variables describe it, and the names of its GPUs.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "simulator/common/support.h"

namespace vramtrace::simulator {

constexpr int kMaxGpus = 64;

enum class NvmlMode { kNormal, kMissing, kHostPids, kZeroMemory, kWsl, kMig, kGvisor, kIntegrated };

struct Settings {
  std::vector<uint64_t> memory;  // By nvidia-smi index.
  std::string name = "vramtrace simulated ";
  uint64_t capability = 80;  // Ten times the major version, plus the minor.
  uint64_t processors = 108;
  uint64_t context_bytes = 343 * kMiB;
  uint64_t kernel_ns = 10'000;
  uint64_t module_bytes = 0;
  uint64_t stream_bytes = 0;
  uint64_t event_bytes = 0;
  uint64_t reserve_bytes = 0;  // The driver's, or on an integrated GPU the host's.
  uint64_t peer_bytes = 0;     // NCCL's, for each peer that it sends to or receives from.
  uint64_t list_ns = 0;        // What NVML takes to list the processes.
  NvmlMode nvml = NvmlMode::kNormal;
  std::string state;
};

// Throws std::runtime_error, naming the variable that is missing or malformed.
Settings read_settings();

inline bool switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value && *value && *value != '0';
}

std::vector<std::string> split_at_commas(const std::string& text);

// Under MIG each GPU has one instance, with a UUID of its own.
using Uuid = std::array<unsigned char, 16>;
Uuid gpu_uuid(int gpu, bool instance);
std::string gpu_uuid_text(int gpu, bool instance);

constexpr int pci_bus(int gpu) { return 0x10 + gpu; }
// The GPU at "[domain:]bus:device[.function]", or -1.
int gpu_at_pci_address(const char* text);

}  // namespace vramtrace::simulator
