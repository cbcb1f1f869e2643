#include "analyzer/analyses/roles.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/frameworks/statements.h"

namespace vramtrace {

namespace {

using ledger::StackTotals;

// By stack.
std::unordered_map<uint32_t, uint64_t> blas_workspaces(const Process& process, uint64_t time_ns) {
  std::unordered_map<uint32_t, uint64_t> bytes;
  for (const ledger::Block& block : process.ledger.live_blocks()) {
    const StackTotals& totals = process.totals_of(block);
    if (totals.memory != Memory::kTensor || block.birth.time_ns > time_ns) continue;
    // A round size may be anybody's, so the block must also have outlived its stack's others.
    const bool is_survivor =
        totals.live.blocks * 2 <= totals.allocated.blocks &&
        std::max<uint64_t>(totals.live.blocks, block.number) <= tuning::kLoopTurns;
    if (process.stacks.pytorch().may_be_workspace(block.bytes) &&
        (is_survivor || is_surely_workspace(block.bytes))) {
      bytes[block.totals] += block.bytes;
    }
  }
  return bytes;
}

}  // namespace

Role role_of(const Process& process, const StackTotals& totals) {
  const Blame& blame = process.stacks.blame(totals.stack);
  if (blame.purpose.role) return *blame.purpose.role;
  if (blame.purpose.phase == Phase::kBackward) return Role::kGradients;
  if (blame.purpose.phase == Phase::kOptimizer) {
    const bool is_temporary = process.stacks.phase(totals.last_freeing_stack) == Phase::kOptimizer;
    return is_temporary ? Role::kWorkspaces : Role::kOptimizerState;
  }
  // A bare tensor that is wrapped in nn.Parameter shows on no stack. No finding asks for roles.
  if (const Site* line = blame.lines.first; line != nullptr && makes_parameter(line->source))
    return Role::kParameters;
  // Batches and losses come and go with the steps; a data set or a buffer stays.
  return totals.allocated.bytes / 2 > totals.max_bytes ? Role::kActivations : Role::kOther;
}

RoleBytes split_by_role(const Process& process, const Account& account) {
  if (account.roles) return *account.roles;
  RoleBytes split = {};
  if (account.tensor_bytes == 0) return split;
  const auto part = [&](Role role) -> uint64_t& { return split[static_cast<size_t>(role)]; };
  uint64_t known_gradients = 0;  // Those that a framework keeps as such.
  const auto kept_roles = roles_by_keeper(process);
  auto workspaces = blas_workspaces(process, account.time_ns);
  for (const AccountLine& line : account.lines) {
    for (const ledger::Holding& holding : line.holdings) {
      if (holding.totals >= process.state().stacks.size()) continue;
      const StackTotals& totals = process.totals_of(holding);
      if (totals.memory != Memory::kTensor) continue;
      const auto kept = kept_roles.find(totals.stack);
      const Role role = kept != kept_roles.end() ? kept->second : role_of(process, totals);
      uint64_t bytes = holding.amount.bytes;
      if (process.stacks.blame(totals.stack).purpose.role == Role::kGradients) {
        known_gradients += bytes;
        continue;
      }
      const auto move_to = [&](Role other, uint64_t most) {
        part(other) += std::min(bytes, most);
        bytes = less_or_zero(bytes, most);
      };
      if (role != Role::kParameters) move_to(Role::kWorkspaces, workspaces[holding.totals]);
      if (account.when == When::kPeak &&
          totals.peak_number == process.device(totals.device).peak_number) {
        if (role == Role::kGradients || role == Role::kActivations)
          move_to(Role::kWorkspaces, totals.peak_scratch);
        if (role == Role::kGradients) move_to(Role::kActivations, totals.peak_freed_by_thread);
      }
      part(role) += bytes;
    }
  }
  // A parameter has one gradient. Any more are those of activations.
  if (part(Role::kParameters) > 0) {
    const uint64_t excess = less_or_zero(part(Role::kGradients), part(Role::kParameters));
    part(Role::kGradients) -= excess;
    part(Role::kActivations) += excess;
  }
  part(Role::kGradients) += known_gradients;
  part(Role::kOther) +=
      less_or_zero(account.tensor_bytes, std::accumulate(split.begin(), split.end(), uint64_t{0}));
  return split;
}

}  // namespace vramtrace
