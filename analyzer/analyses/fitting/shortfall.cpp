#include "analyzer/analyses/fitting/shortfall.h"

#include <algorithm>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/tuning.h"

namespace vramtrace {

namespace {

uint64_t held_by(const Leak& leak, const Oom& oom) {
  if (leak.process != oom.process || leak.device() != oom.device() ||
      leak.ending == Trend::Ending::kPreparation ||
      leak.lead().window().middle() > oom.failures->last.call_count)
    return 0;
  if (leak.ending == Trend::Ending::kRanOut && oom.outcome <= Oom::Outcome::kGaveUp)
    return leak.bytes;
  uint64_t bytes = 0;
  for (const ledger::Holding& holding : oom.failures->snapshot.holdings) {
    const auto trend =
        std::ranges::find(leak.trends, &oom.process->totals_of(holding), &Trend::totals);
    if (trend != leak.trends.end()) bytes += std::min(holding.amount.bytes, trend->bytes);
  }
  return bytes;
}

std::optional<Keeper> keeper_of_earlier(const Oom& oom, const Holdings& holdings, Code& code) {
  if (auto idle = idle_keeper_at(*oom.process, code, *oom.failures)) return idle;
  const Held* largest = holdings.largest_of(Use::kEarlier);
  if (largest == nullptr) return std::nullopt;
  Kept kept{.device = oom.device(),
            .since_ns = oom.failures->last.time_ns,
            .blamed_stack = largest->blame->stack};
  for (const Held& held : holdings.live()) {
    if (held.use == Use::kEarlier) kept.old_stacks.insert(held.blame->stack);
  }
  for (const Held& held : holdings.live()) {
    if (held.use != Use::kEarlier && kept.old_stacks.contains(held.blame->stack))
      kept.mixed_stacks.insert(held.blame->stack);
  }
  return keeper_of(*oom.process, code, kept);
}

}  // namespace

Shortfall::Shortfall(const Oom& failure, std::span<const Leak> all_leaks, Code& code)
    : oom(failure) {
  const ledger::Failures& failures = *oom.failures;
  const Process& process = *oom.process;
  for (const Leak& leak : all_leaks) {
    const uint64_t bytes = held_by(leak, oom);
    leaked_bytes += bytes;
    if (bytes > 0) leaks.push_back(&leak);
  }
  holdings = holdings_at(oom, leaks);
  habits = habits_at(oom, holdings, code);
  need = need_of_step(oom, holdings, habits);
  keeper = keeper_of_earlier(oom, holdings, code);

  needed_bytes = oom.is_context()  ? tuning::kContextBytes
                 : !oom.is_sized() ? 0
                                   : device_bytes_for(failures.request, oom.is_tensor());
  missed_bytes = less_or_zero(needed_bytes, oom.free_bytes());
  is_capped = failures.memory == Memory::kTensor && missed_bytes == 0 &&
              process.records->stacks[failures.stack].api == 0 &&
              std::ranges::none_of(process.state().failures, [&](const ledger::Failures& other) {
                return other.device == failures.device && other.memory == Memory::kCache;
              });
  // Where the GPU seemed to have room, the limit lies somewhere above what was held.
  room_bytes =
      failures.balance.live() + failures.balance.idle() + (missed_bytes > 0 ? oom.free_bytes() : 0);
  if (missed_bytes == 0)
    room_bytes = std::max(room_bytes, process.device(oom.device()).peak.live());
}

bool Shortfall::would_fit(const Demand& demand) const {
  return demand.cautious_peak() +
             scaled(demand.activations() + demand.unseen, tuning::kSlackShare) <=
         room_bytes;
}

}  // namespace vramtrace
