#include "analyzer/analyses/keepers.h"

#include <algorithm>
#include <utility>

#include "analyzer/analyses/roles.h"
#include "analyzer/analyses/tuning.h"

namespace vramtrace {

std::optional<Keeper> keeper_of(const Process& process, Code& code, const Kept& kept) {
  const auto weigh = [&](const Census::Holding& holding) -> uint64_t {
    if (holding.device != kept.device) return 0;
    if (kept.mixed_stacks.contains(holding.stack)) return holding.old_bytes;
    return kept.old_stacks.contains(holding.stack) ? holding.bytes : 0;
  };
  // Of the censuses that saw most, the latest. One that found a name beats those that did not.
  const auto rank = [](const Keeper& keeper) {
    return std::pair(!keeper.is_nameless(), keeper.bytes);
  };
  std::optional<Keeper> best;
  for (const Census& census : process.records->censuses) {
    if (census.time_ns < kept.since_ns) continue;
    std::optional<Keeper> found = keeper_in(census, weigh);
    // The error that ends a job keeps the variables of every function that was running.
    if (found && found->kind == Keeper::Kind::kException && process.has_failed() &&
        census.reason == Census::Reason::kExit)
      continue;
    if (found && (!best || rank(*found) >= rank(*best))) best = std::move(found);
  }
  if (best) add_storing_line(process, code, kept.blamed_stack, *best);
  return best;
}

void add_keeper(Leak& leak, Code& code) {
  const Trend& lead = leak.lead();
  if (lead.totals->memory != Memory::kTensor || leak.kind == Leak::Kind::kWorkspaces) return;
  Kept kept{.device = leak.device(),
            .since_ns = lead.generations[1].birth.time_ns,
            .blamed_stack = lead.totals->stack};
  for (const Trend& trend : leak.trends) {
    for (const Generation& generation : trend.generations) {
      const bool is_in_use = &generation == &trend.generations.back() && !trend.is_rebuilt;
      if (generation.blocks == 0) continue;
      (is_in_use ? kept.mixed_stacks : kept.old_stacks)
          .insert(leak.process->totals_of(generation).stack);
    }
  }
  if (!leak.keeper) leak.keeper = keeper_of(*leak.process, code, kept);
  if (leak.keeper && lead.window().steps() > 0) leak.keeper->feeds_backward = false;
  leak.is_certain |= leak.keeper && keeps_slices(*leak.keeper) && leak.bytes >= tuning::kLeakBytes;
}

const Census* census_at(const Process& process, const ledger::Failures& failures) {
  const std::vector<Census>& censuses = process.records->censuses;
  const auto census = std::ranges::find_if(censuses, [&](const Census& one) {
    return one.reason == Census::Reason::kOutOfMemory && one.time_ns >= failures.last.time_ns &&
           one.step == failures.last.step;
  });
  return census != censuses.end() ? &*census : nullptr;
}

namespace {

std::optional<Keeper> largest_if_idle(const Process& process, const ledger::Failures& failures) {
  const Census* census = census_at(process, failures);
  if (census == nullptr) return std::nullopt;
  std::optional<Keeper> keeper = keeper_in(*census, [&](const Census::Holding& holding) {
    return holding.device == failures.device ? holding.bytes : 0;
  });
  if (!keeper ||
      (keeper->kind != Keeper::Kind::kException && keeper->kind != Keeper::Kind::kGarbage))
    return std::nullopt;
  return keeper;
}

}  // namespace

std::optional<Keeper> idle_keeper_at(const Process& process, Code& code,
                                     const ledger::Failures& failures) {
  std::optional<Keeper> keeper = largest_if_idle(process, failures);
  if (keeper) add_storing_line(process, code, 0, *keeper);
  return keeper;
}

std::unordered_map<uint32_t, uint64_t> idle_bytes_at(const Process& process,
                                                     const ledger::Failures& failures) {
  std::unordered_map<uint32_t, uint64_t> bytes;
  const std::optional<Keeper> keeper = largest_if_idle(process, failures);
  if (!keeper) return bytes;
  std::vector<bool> is_under = {false};
  for (const Census::Node& node : keeper->census->nodes) {
    is_under.push_back(&node == keeper->steps.back() || is_under[node.parent]);
    for (const Census::Holding& holding : node.holdings) {
      if (is_under.back() && holding.device == failures.device)
        bytes[holding.stack] += holding.bytes;
    }
  }
  return bytes;
}

std::unordered_map<uint32_t, Role> roles_by_keeper(const Process& process) {
  std::unordered_map<uint32_t, Role> roles;
  if (process.records->censuses.empty()) return roles;
  const Census& census = process.records->censuses.back();
  std::unordered_map<uint32_t, RoleBytes> splits;
  std::vector<Role> of_nodes = {Role::kOther};
  for (const Census::Node& node : census.nodes) {
    const Role above = of_nodes[node.parent];
    of_nodes.push_back(node.link == Census::Link::kGraph       ? Role::kOther
                       : node.sort == Census::Sort::kParameter ? Role::kParameters
                       : node.sort == Census::Sort::kOptimizer ? Role::kOptimizerState
                       : above != Role::kParameters            ? above
                       : node.name == "grad"                   ? Role::kGradients
                                                               : Role::kOther);
    for (const Census::Holding& holding : node.holdings)
      splits[holding.stack][static_cast<size_t>(of_nodes.back())] += holding.bytes;
  }
  for (const auto& [stack, split] : splits) {
    const auto role = static_cast<Role>(std::ranges::max_element(split) - split.begin());
    if (role != Role::kOther) roles[stack] = role;
  }
  return roles;
}

bool may_be_buffer(const Keeper& keeper) {
  return keeper.kind == Keeper::Kind::kVariable && !keeper.has_graphs && !keeps_slices(keeper);
}

bool keeps_slices(const Keeper& keeper) {
  return keeper.bytes >= keeper.blocks * kMebibyte &&
         ratio(keeper.used_bytes, keeper.bytes) <= tuning::kLargeShare;
}

}  // namespace vramtrace
