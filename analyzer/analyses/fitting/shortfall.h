// All that is worked out about one failure, for its cause and its remedies.
#pragma once

#include <vector>

#include "analyzer/analyses/fitting/demand.h"

namespace vramtrace {

struct Shortfall {
  Shortfall(const Oom& failure, std::span<const Leak> all_leaks, Code& code);

  // The allocator cannot fill a GPU to the last byte with blocks that come and go.
  bool would_fit(const Demand& demand) const;

  const Oom& oom;
  std::vector<const Leak*> leaks;  // Those that held some of the memory, largest first.
  Holdings holdings;
  Habits habits;
  StepNeed need;
  uint64_t leaked_bytes = 0;
  uint64_t needed_bytes = 0;  // What the GPU had to have free for the request.
  // Under a memory fraction PyTorch refuses by itself, and never asks CUDA.
  bool is_capped = false;
  uint64_t missed_bytes = 0;  // 0 when that is unknown.
  uint64_t room_bytes = 0;    // For live blocks.
  // Of what is left from earlier, where no leak says.
  std::optional<Keeper> keeper;
};

}  // namespace vramtrace
