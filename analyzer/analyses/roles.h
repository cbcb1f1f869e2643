// What PyTorch's tensors are for, by their stacks' phases and their lifetimes.
#pragma once

#include <array>

#include "analyzer/model/process.h"

namespace vramtrace {

// As JSON keys, in the order of Role.
inline constexpr std::array kRoleNames = {"parameters",  "gradients",  "optimizer_state",
                                          "activations", "workspaces", "other"};
inline constexpr size_t kRoles = kRoleNames.size();
using RoleBytes = std::array<uint64_t, kRoles>;

// The parts add up to the account's tensor bytes.
RoleBytes split_by_role(const Process& process, const Account& account);

}  // namespace vramtrace
