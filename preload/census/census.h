// One census: the walk, and its paths folded into a small tree.
#pragma once

#include <cstdint>

#include "preload/census/blocks.h"
#include "preload/census/python_api.h"
#include "proto/census.h"

namespace vramtrace::preload::census {

// The calling thread must have the GIL. It returns by `deadline`, a time of now().
Census take_census(const Python& python, Blocks& blocks, uint64_t deadline);

// Drops the paths that hold least, until the record is small enough for the smallest ring.
void prune(Census& census);

}  // namespace vramtrace::preload::census
