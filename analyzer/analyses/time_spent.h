// Where the time went in a stretch of a process's run.
#pragma once

#include <optional>

#include "analyzer/analyses/accrual.h"

namespace vramtrace {

// NVML's mean utilisation, from 0 to 1. Nothing without two samples.
std::optional<double> utilisation_within(const Process& process, uint16_t ordinal,
                                         const Window& window);

// Of a sum over a stack's allocations, the part that lies in the window.
uint64_t part_within(const ledger::StackTotals& totals, const Window& window, uint64_t sum);

// Time inside CUDA's calls that take or free memory.
struct TimeSpent {
  uint64_t allocations = 0;
  uint64_t allocating_ns = 0;
  uint64_t freeing_ns = 0;  // cudaFree also waits for the GPU's queue.

  uint64_t total_ns() const { return allocating_ns + freeing_ns; }
};

// On one GPU, or with ledger::kHost for pinned memory.
class MemoryTime {
 public:
  MemoryTime(const Process& process, uint16_t device);
  TimeSpent within(const Window& window);

 private:
  Accrual allocations_;
  Accrual allocating_ns_;
  Accrual freeing_ns_;
};

}  // namespace vramtrace
