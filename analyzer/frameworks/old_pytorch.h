// What an older PyTorch cannot show, told where it may be why a job failed.
#pragma once

#include <string>
#include <vector>

#include "analyzer/trace/records.h"
#include "proto/ledger/state.h"

namespace vramtrace {

std::vector<std::string> old_pytorch_warnings(const trace::Records& records,
                                              const ledger::State& state);

}  // namespace vramtrace
