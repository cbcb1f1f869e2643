// The requests for memory that a process was refused for good, and what came of each.
#pragma once

#include <map>
#include <vector>

#include "analyzer/model/process.h"

namespace vramtrace {

struct Oom {
  enum class Outcome {
    kFatal,      // The process failed, or has done nothing since.
    kGaveUp,     // It did nothing more on a GPU, and exited with 0.
    kRecurring,  // It went on, and ran out again and again: skipped batches, say.
    kExpected,   // It ended a search for the largest size, a probe or a test.
    kSurvived,
  };

  bool is_problem() const { return outcome <= Outcome::kRecurring; }
  uint16_t device() const { return failures->device; }
  bool is_host() const { return device() == ledger::kHost; }
  // The GPU had no room for a context, whose size is then unknown.
  bool is_context() const {
    return !is_sized() && failures->memory == Memory::kDirect &&
           (failures->details.flags & kUnsized) == 0;
  }
  // Or else the driver wanted memory for a context, a module or the like.
  bool is_sized() const { return failures->request > 0; }
  bool is_tensor() const {
    return failures->memory == Memory::kTensor || failures->memory == Memory::kCache;
  }
  Gpu gpu() const { return process->gpu(device()); }
  uint64_t free_bytes() const { return less_or_zero(gpu().total_bytes, own_bytes + other_bytes); }

  const Process* process = nullptr;
  const ledger::Failures* failures = nullptr;
  Outcome outcome = Outcome::kFatal;
  bool saw_device = false;  // NVML gave the GPU's total.
  uint64_t own_bytes = 0;   // On that GPU, at the latest failure.
  uint64_t other_bytes = 0;
  // NVML gave no figure for this process, so `other_bytes` has its own unattributed memory too.
  bool is_owner_unknown = false;
  std::map<uint32_t, uint64_t> others_by_pid;  // Those that NVML listed.
};

// Latest first. Failures that a retry recovered are left out.
std::vector<Oom> ooms_of(const Process& process);

// What a GPU may lack with nobody to blame: the driver reserves some for itself.
uint64_t driver_reserve(const Gpu& gpu);

}  // namespace vramtrace
