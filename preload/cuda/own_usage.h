// This process's share of a GPU, by NVML. In a container NVML may list the host's pids, so the
// process finds itself by who appears in the list when it creates its first context.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "preload/cuda/nvml.h"

namespace vramtrace::preload::cuda {

struct Usage {
  std::optional<uint64_t> device_bytes;
  std::vector<nvml::Holder> holders;

  static Usage read(int device) { return {nvml::device_bytes(device), nvml::holders(device)}; }
};

// The state of things before a call that may create a context.
struct Baseline {
  Usage usage;
  uint64_t known_bytes = 0;  // What the recorder had counted for this process on that GPU.
  uint64_t calls_ended = 0;  // MemoryCall::ended.
};

struct ContextSize {
  record::Context::Size quality = record::Context::Size::kUnknown;
  uint64_t bytes = 0;
};

// `before` is null for a context that was discovered. `known_bytes` is what the recorder has
// counted by now.
ContextSize measure_context(const Baseline* before, const Usage& after, uint64_t known_bytes);

// Nothing until the process has found itself, or where NVML gives no figure.
std::optional<uint64_t> own_bytes(const std::vector<nvml::Holder>& holders);
std::optional<uint64_t> read_own_bytes(int device);

// Gives this process's entry the pid that the process knows.
void translate_own_pid(std::vector<nvml::Holder>& holders);

}  // namespace vramtrace::preload::cuda
