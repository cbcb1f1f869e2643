// What the launcher can still learn of the job's processes, and do for them, once its command has
// ended.
#pragma once

#include "analyzer/cli/launch/launch.h"
#include "analyzer/model/job.h"

namespace vramtrace {

// A process with no exit in its trace was killed, or was left running in the background.
trace::JobStatus status_of(const Job& job, const Ending& ending);

// A pool's workers are ended by SIGTERM, and each leaves a ring of 4 MiB that is nearly empty.
void shrink_rings(const Job& job, const trace::JobStatus& status);

}  // namespace vramtrace
