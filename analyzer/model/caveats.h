// Warnings about a run on simulated GPUs, whose kernels computed nothing.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/process.h"

namespace vramtrace {

// Where the memory that the process took may be another than on a GPU.
std::vector<std::string> made_up_value_warnings(const Process& process);
// Empty unless it saved tensors.
std::vector<std::string> saved_tensor_warnings(const Process& process);

}  // namespace vramtrace
