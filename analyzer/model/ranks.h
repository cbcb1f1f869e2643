// What can be said of a process's name only when the whole job is known.
#pragma once

#include <memory>
#include <vector>

#include "analyzer/model/process.h"

namespace vramtrace {

// Every process of a Slurm task inherits its number. That is no rank when the task is a launcher,
// such as torchrun, mp.spawn or a Ray node, and then these processes go by their pids.
void drop_ranks_of_launchers(const std::vector<std::unique_ptr<Process>>& processes);

// A pid means nothing without its host, where there are several.
void name_hosts_if_several(const std::vector<std::unique_ptr<Process>>& processes);

}  // namespace vramtrace
