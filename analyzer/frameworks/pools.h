// Frameworks that divide their memory in a pool of their own, where the recorder cannot look.
#pragma once

#include <string>
#include <vector>

#include "analyzer/trace/records.h"
#include "proto/ledger/state.h"

namespace vramtrace {

// A warning for each that took memory in this process, with the setting that shows more.
std::vector<std::string> pool_framework_warnings(const trace::Records& records,
                                                 const ledger::State& state);

}  // namespace vramtrace
