#include "analyzer/analyses/fitting/held.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/roles.h"

namespace vramtrace {

namespace {

class UseFinder {
 public:
  UseFinder(const Oom& oom, std::span<const Leak* const> leaks) : oom_(oom) {
    for (const Leak* leak : leaks) add_leak(*leak);
    for (const ledger::Failures& other : process_.state().failures) {
      if (other.memory != Memory::kTensor || other.device != oom.device()) continue;
      // An operator may catch a failure and ask for less. Only one that reached Python ends a call.
      const auto& stacks = process_.records->stacks;
      const bool has_moved_on = other.thread == oom.failures->thread &&
                                stacks[other.stack].python != stacks[oom.failures->stack].python;
      for (const ledger::Moment& moment : {other.first, other.last}) {
        if (moment.time_ns < now_.time_ns && moment.time_ns > attempt_.time_ns &&
            (has_moved_on || moment.model_calls < now_.model_calls))
          attempt_ = moment;
      }
    }
  }

  Holdings find() {
    const ledger::Failures& failures = *oom_.failures;
    const auto& shapes = process_.records->shapes;
    for (const ledger::BlockGroup& group : groups_at(process_.state(), failures)) {
      const ledger::StackTotals& totals = process_.totals_of(group);
      found_.all.push_back({&process_.stacks.blame(totals.stack), &totals, &shapes[group.shape],
                            group.layer, group.flags, group.amount.bytes, group.amount.blocks,
                            group.birth});
    }
    ledger::Request request = failures.details;
    request.stack = failures.stack;
    found_.all.push_back({&process_.stacks.blame(request.stack), nullptr, &shapes[request.shape],
                          request.layer, request.flags, failures.request, 1, now_});
    found_.stage = stage_of(process_, request, now_);
    awaits_backward_ = request.awaits_backward;

    for (const Held& held : found_.all) {
      if (!is_weight(held)) continue;
      weight_elements_.insert(held.elements());
      weight_bytes_.insert(held.block_bytes());
    }
    find_batch();
    for (Held& held : found_.all) held.use = is_leaked(held) ? Use::kEarlier : use_of(held);
    add_idle();
    return std::move(found_);
  }

 private:
  void add_leak(const Leak& leak) {
    for (const Trend& trend : leak.trends) {
      // The newest is the running step's own. Until it is made, a loop's variable has the one
      // before.
      const bool is_awaited = trend.generations.back().blocks == 0;
      const uint64_t until = trend.is_rebuilt || (is_awaited && leak.kind == Leak::Kind::kCopies)
                                 ? UINT64_MAX
                                 : trend.generations.end()[is_awaited ? -2 : -1].birth.call_count;
      leaked_until_[trend.totals] = until;
      for (const Generation& generation : trend.generations)
        leaked_until_[&process_.totals_of(generation)] = until;
      if (trend.is_rebuilt) rebuilding_lines_.insert(trend.blame->lines);
    }
  }

  bool is_leaked(const Held& held) const {
    if (held.totals == nullptr) {
      return rebuilding_lines_.contains(held.blame->lines) &&
             is_join(*process_.records, held.blame->stack);
    }
    const auto until = leaked_until_.find(held.totals);
    return until != leaked_until_.end() && held.birth.call_count < until->second;
  }

  // What only an exception or a dead cycle keeps, unless its age has told already.
  void add_idle() {
    std::unordered_map<uint32_t, uint64_t> idle = idle_bytes_at(process_, *oom_.failures);
    for (const bool is_known : {true, false}) {
      for (Held& held : found_.all) {
        uint64_t& bytes = idle[held.blame->stack];
        if (held.totals == nullptr || (held.use == Use::kEarlier) != is_known ||
            (!is_known && held.bytes > bytes))
          continue;
        bytes = less_or_zero(bytes, held.bytes);
        held.use = Use::kEarlier;
      }
    }
  }

  bool is_kept_as(const Held& held, Role role) const {
    const auto kept = kept_roles_.find(held.blame->stack);
    return kept != kept_roles_.end() && kept->second == role;
  }

  bool is_weight(const Held& held) const {
    if ((held.flags & kWeight) != 0 || held.blame->purpose.role == Role::kParameters) return true;
    return is_kept_as(held, Role::kParameters) ||
           (held.totals != nullptr && role_of(process_, *held.totals) == Role::kParameters);
  }

  bool has_size_of_a_weight(const Held& held, uint64_t bytes) const {
    return held.elements() != 0 ? weight_elements_.contains(held.elements())
                                : held.shape->dtype != 0 || weight_bytes_.contains(bytes);
  }

  // A linear layer works on rows, so a tensor with more dimensions is the better witness.
  void find_batch() {
    std::map<std::pair<bool, uint64_t>, uint64_t> bytes;
    for (const Held& held : found_.all) {
      const std::vector<uint64_t>& sizes = held.shape->sizes;
      if (sizes.size() < 2 || held.blame->purpose.role != Role::kActivations ||
          is_autocast_copy(held))
        continue;
      bytes[{sizes.size() > 2, sizes[0]}] += held.bytes;
      first_sizes_.insert(sizes[0]);
    }
    if (bytes.empty()) return;
    found_.batch = std::ranges::max_element(bytes, {}, [](const auto& entry) {
                     return std::pair(entry.first.first, entry.second);
                   })->first.second;
  }

  bool is_autocast_copy(const Held& held) const {
    return (held.flags & kAutocastCopy) != 0 && held.dtype().bytes == 2 &&
           has_size_of_a_weight(held, held.block_bytes() * 2);
  }

  Use use_of(const Held& held) const {
    const Purpose& purpose = held.blame->purpose;
    const Stacks& stacks = process_.stacks;
    if (held.totals != nullptr ? held.totals->memory != Memory::kTensor : !oom_.is_tensor())
      return Use::kDirect;
    if (is_weight(held)) return Use::kWeights;
    if (is_kept_as(held, Role::kOptimizerState) || purpose.role == Role::kOptimizerState ||
        stacks.calls(held.blame->stack, Call::kOptimizerSetUp)) {
      return Use::kOptimizerState;
    }
    if (purpose.phase == Phase::kLoading && stacks.calls(held.blame->stack, Call::kStateLoad))
      return weight_bytes_.empty() ? Use::kWeights : Use::kLoaded;
    if (purpose.role == Role::kGradients || is_kept_as(held, Role::kGradients))
      return Use::kGradients;
    if (is_autocast_copy(held)) return Use::kAutocastCopies;
    if (purpose.phase == Phase::kOptimizer) {
      const bool is_running =
          found_.stage.phase == Phase::kOptimizer && held.birth.step == now_.step;
      return is_running ? Use::kOptimizerTemporaries : Use::kOptimizerState;
    }
    if (purpose.phase == Phase::kBackward && !purpose.role) {
      const bool is_running =
          found_.stage.phase == Phase::kBackward && held.birth.step == now_.step;
      return !is_running || has_size_of_a_weight(held, held.block_bytes()) ? Use::kGradients
                                                                           : Use::kActivations;
    }
    return purpose.role == Role::kActivations || purpose.phase == Phase::kNone ? use_by_age(held)
                                                                               : Use::kOther;
  }

  // For what a model made, and what the job made outside any.
  Use use_by_age(const Held& held) const {
    const bool is_in_model = held.blame->purpose.role == Role::kActivations;
    const bool follows_backward =
        found_.stage.phase == Phase::kBackward || found_.stage.phase == Phase::kOptimizer;
    // The ledger begins a step at its backward().
    const bool is_of_step = held.birth.step + (follows_backward ? 1 : 0) >= now_.step;
    const bool is_of_pass = held.birth.pass == now_.pass;
    const bool has_batch =
        !held.shape->sizes.empty() && first_sizes_.contains(held.shape->sizes[0]);
    const bool comes_and_goes =
        held.totals != nullptr && role_of(process_, *held.totals) == Role::kActivations;
    // Its batch was made before the model's call began the pass.
    const bool is_of_failed_attempt = held.totals != nullptr && attempt_.time_ns > 0 &&
                                      held.birth.pass + (is_in_model ? 0 : 1) >= attempt_.pass &&
                                      held.birth.call_count <= attempt_.call_count;
    // A graph that has had no backward() yet is still wanted, as a recurrent model's is.
    const bool is_over =
        is_of_failed_attempt || (!is_of_pass && (!is_of_step || !held.has_gradients()));
    if (is_in_model) return is_over && !is_workspace(held) ? Use::kEarlier : Use::kActivations;
    if (is_of_failed_attempt && has_batch) return Use::kEarlier;
    const bool is_loss = is_of_pass && now_.pass > 0 && held.has_gradients() &&
                         (awaits_backward_ || follows_backward);
    if (is_loss || (is_of_step && (has_batch || comes_and_goes))) return Use::kActivations;
    const bool was_loss = held.birth.model_calls > 0 && !is_of_pass && !is_of_step &&
                          held.birth.step + 1 == now_.step && has_batch;
    return was_loss ? Use::kEarlier : Use::kOther;
  }

  bool is_workspace(const Held& held) const {
    return held.shape->sizes.empty() &&
           process_.stacks.pytorch().may_be_workspace(held.block_bytes());
  }

  const Oom& oom_;
  const Process& process_ = *oom_.process;
  const ledger::Moment& now_ = oom_.failures->last;
  const std::unordered_map<uint32_t, Role> kept_roles_ = roles_by_keeper(process_);
  ledger::Moment attempt_;  // The failure that ended the last attempt.
  bool awaits_backward_ = false;
  std::map<const ledger::StackTotals*, uint64_t> leaked_until_;  // A call count.
  std::set<std::pair<const Site*, const Site*>> rebuilding_lines_;
  std::set<uint64_t> weight_elements_;
  std::set<uint64_t> weight_bytes_;
  std::set<uint64_t> first_sizes_;  // Of the models' activations.
  Holdings found_;
};

RoleBytes roles_in(const Holdings& holdings, uint64_t tensor_bytes) {
  constexpr std::array kRoleOfUse = {Role::kActivations,    Role::kParameters, Role::kGradients,
                                     Role::kOptimizerState, Role::kWorkspaces, Role::kParameters,
                                     Role::kActivations};
  RoleBytes roles = {};
  for (const Held& held : holdings.live()) {
    const auto use = static_cast<size_t>(held.use);
    if (use < kRoleOfUse.size()) roles.at(static_cast<size_t>(kRoleOfUse.at(use))) += held.bytes;
  }
  roles.back() =
      less_or_zero(tensor_bytes, std::accumulate(roles.begin(), roles.end(), uint64_t{0}));
  return roles;
}

}  // namespace

uint64_t Held::elements() const {
  const std::vector<uint64_t>& sizes = shape->sizes;
  return sizes.empty()
             ? 0
             : std::accumulate(sizes.begin(), sizes.end(), uint64_t{1}, std::multiplies());
}

const Held* Holdings::largest_of(Use use) const {
  const auto found = std::ranges::max_element(
      all, {}, [&](const Held& held) { return held.use == use ? held.bytes : 0; });
  return found->use == use ? &*found : nullptr;
}

Holdings holdings_at(const Oom& oom, std::span<const Leak* const> leaks) {
  return UseFinder(oom, leaks).find();
}

void add_accounts_at_failure(Process& process) {
  std::vector<Oom> ooms = ooms_of(process);
  std::ranges::stable_sort(ooms, {}, &Oom::outcome);
  for (GpuUse& use : process.gpus) {
    const auto worst = std::ranges::find(ooms, use.gpu.ordinal, &Oom::device);
    if (worst == ooms.end()) continue;
    use.at = make_account(process.state(), *worst->failures, process.stacks);
    if (!use.peak.context_bytes) use.at->context_bytes.reset();
    use.at->roles = roles_in(holdings_at(*worst, {}), use.at->tensor_bytes);
  }
}

}  // namespace vramtrace
