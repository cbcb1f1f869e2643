// Where the time went in a stretch of a process's run.
#pragma once

#include <optional>

#include "analyzer/model/loop.h"
#include "analyzer/model/numbers.h"

namespace vramtrace {

// NVML's mean utilisation, from 0 to 1. Nothing without two samples.
std::optional<double> utilisation_within(const Process& process, uint16_t ordinal,
                                         const Window& window);

// Time inside CUDA's calls that take or free memory.
struct MemoryTime {
  uint64_t allocations = 0;
  uint64_t allocating_ns = 0;
  uint64_t freeing_ns = 0;  // cudaFree also waits for the GPU's queue.

  uint64_t total_ns() const { return allocating_ns + freeing_ns; }
};

// On one GPU, or with ledger::kHost for pinned memory.
MemoryTime memory_time_within(const Process& process, uint16_t device, const Window& window);

// Whether the call was made by PyTorch as it began or ended the capture of a CUDA graph.
bool is_graph_capture(const Sites& sites);

}  // namespace vramtrace
