// What PyTorch's tensors are for, by their stacks' phases and their lifetimes.
#pragma once

#include "analyzer/model/process.h"

namespace vramtrace {

// The role of most of a stack's tensors. All that autograd allocates is kGradients here.
Role role_of(const Process& process, const ledger::StackTotals& totals);

// The parts add up to the account's tensor bytes.
RoleBytes split_by_role(const Process& process, const Account& account);

}  // namespace vramtrace
