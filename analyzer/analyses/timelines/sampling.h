// Reads a process's events again, for the stacks that held memory between its peak and its end.
#pragma once

#include <vector>

#include "analyzer/analyses/timelines/columns.h"
#include "analyzer/analyses/timelines/timeline.h"

namespace vramtrace {

struct Track {
  Timeline timeline;
  Columns columns;
  uint32_t shift = 0;  // A stretch is 2^shift ns, aligned.
};

// Fills `samples` and `lost`. Of each stretch it keeps the moments of the most live bytes, the most
// bytes in all and the fewest live bytes, and the last; also the moments of the ledger's failures.
void sample_events(const Process& process, std::vector<Track>& tracks);

}  // namespace vramtrace
