// For kinds that judge each process and stack alone: one finding for each line.
#pragma once

#include <functional>

#include "analyzer/findings/finding.h"

namespace vramtrace {

// Merges by line, and ends each summary with its GPUs.
Findings find_in_each_process(const Job& job, const std::function<Findings(const Process&)>& find);

// A finding of one process, at that stack. Pinned host memory has no GPU.
Finding finding_at(const Process& process, uint32_t stack, uint16_t device, Severity severity);

}  // namespace vramtrace
