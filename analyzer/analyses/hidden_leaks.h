// Growth that no allocation shows: streams, events, modules and graphs that pile up, and
// unattributed bytes that keep rising.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analyzer/analyses/leaks.h"

namespace vramtrace {

struct HiddenLeak {
  const Process* process = nullptr;
  uint16_t device = 0;
  std::optional<Handle> kind;  // Nothing for bytes alone.
  uint32_t stack = 0;
  bool is_line_near = false;  // It was only the last to use the GPU before a reading.
  uint64_t count = 0;         // Of handles, or else of the readings that rose.
  uint64_t bytes = 0;         // By which the unattributed part rose.
  Window window;
  bool ran_out = false;
  bool is_certain = false;
};

// `leaks` are the process's others, whose rounding is unattributed too.
std::vector<HiddenLeak> hidden_leaks_of(const Process& process, std::span<const Oom> ooms,
                                        std::span<const Leak> leaks);

}  // namespace vramtrace
