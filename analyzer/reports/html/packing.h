// Whole numbers as short text, which page/unpack.js reads.
#pragma once

#include <cstdint>
#include <string>

#include "analyzer/analyses/timelines/timeline.h"

namespace vramtrace::html {

// For each sample: the microseconds since the last one (since `-offset_ns` for the first), its
// detail, and the changes of its five parts. With stacks, then the number of columns that changed,
// and for each the distance from the last such column and the changes of its bytes and blocks.
std::string pack_samples(const std::vector<Sample>& samples, uint64_t offset_ns);

}  // namespace vramtrace::html
