// A notebook's cells are in no file, so the lines that may store into a keeper go into the trace.
#pragma once

#include <cstdint>

#include "preload/census/heap.h"

namespace vramtrace::preload::census {

// Writes the lines that begin with the name of a variable or attribute in which tensors pile up.
void write_storing_cells(Heap& heap, const Census& census, uint64_t deadline);

}  // namespace vramtrace::preload::census
