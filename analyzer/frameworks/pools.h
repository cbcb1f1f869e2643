// Frameworks that divide their memory in a pool of their own, where the recorder cannot look.
#pragma once

#include <string>
#include <vector>

#include "analyzer/trace/records.h"
#include "proto/ledger/state.h"

namespace vramtrace {

// The name of one that hides memory in this process, or nothing.
std::string_view framework_with_pool(const trace::Records& records, const ledger::State& state);

// A warning for each that took memory in this process, with the setting that shows more.
std::vector<std::string> pool_framework_warnings(const trace::Records& records,
                                                 const ledger::State& state);

}  // namespace vramtrace
