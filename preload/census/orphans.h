// The objects that no variable leads to: garbage that waits for the collector, and what native code
// keeps.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "preload/census/heap.h"

namespace vramtrace::preload::census {

struct Orphan {
  Object object = 0;
  bool is_garbage = false;  // Otherwise something that was not searched refers to it.
};

// Of the `most` newest objects that were not reached, those to search from, in the best order for
// it.
std::vector<Orphan> find_orphans(Heap& heap, const std::function<bool(Object)>& was_reached,
                                 size_t most, uint64_t deadline);

}  // namespace vramtrace::preload::census
