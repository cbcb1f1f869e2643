// Which of a job's processes are running at this moment.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace vramtrace {

// One process on one GPU.
struct ProcessRow {
  const Process* process;
  const GpuUse* use;
  bool running;
  std::string state;
};

// Those that still run come first, and then the largest.
std::vector<ProcessRow> process_rows_of(const Job& job, uint64_t now_unix_ns);

// Without NVML's samples, a process that is only idle is silent too, and is not known to have.
bool has_ended(const ProcessRow& row);

uint64_t last_heard_unix_ns(const Process& process);

}  // namespace vramtrace
