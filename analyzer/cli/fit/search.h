// Which value to try next. Only a trial that runs out sets a limit: peaks are not monotonic, and
// serve just to guess where that limit lies.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/analyses/trial.h"

namespace vramtrace {

// Nothing once a value fits and its neighbour does not, nothing fits, or the value has no effect.
// Every trial has fitted or run out.
std::optional<uint32_t> next_value(const std::vector<Trial>& trials, uint64_t usable_bytes);

}  // namespace vramtrace
