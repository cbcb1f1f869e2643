#include "analyzer/model/pace.h"

#include <algorithm>

namespace vramtrace {

std::optional<double> utilisation_within(const Process& process, uint16_t ordinal,
                                         const Window& window) {
  uint64_t sum = 0;
  uint64_t samples = 0;
  for (const ledger::Point& point : process.state().devices[ordinal].timeline.points) {
    if (point.time_ns < window.first.time_ns || point.time_ns > window.last.time_ns) continue;
    sum += point.utilisation_sum;
    samples += point.utilisation_samples;
  }
  if (samples < 2) return std::nullopt;
  return ratio(sum, samples * 100);
}

bool is_graph_capture(const Sites& sites) {
  return std::ranges::any_of(sites, [](const Site* site) {
    return site->file.ends_with("torch/cuda/graphs.py") && !site->function.ends_with("replay");
  });
}

MemoryTime memory_time_within(const Process& process, uint16_t device, const Window& window) {
  const auto share_ns = [](uint64_t duration_us, uint64_t part, uint64_t whole) {
    return to_count(ratio(part, whole) * static_cast<double>(duration_us) * 1000);
  };
  MemoryTime time;
  for (const ledger::Holder& holder : process.state().holders) {
    if (holder.device != device || holder.cuda_us == 0) continue;
    const uint64_t count = count_within({.holder = &holder}, window);
    time.allocations += count;
    time.allocating_ns += share_ns(holder.cuda_us, count, holder.allocated.blocks);
  }
  for (const ledger::Calls& calls : process.state().calls) {
    if (calls.op != Op::kFree || calls.device != device) continue;
    const uint64_t count =
        count_within({.count = calls.count, .first = calls.first, .last = calls.last}, window);
    time.freeing_ns += share_ns(calls.duration_us, count, calls.count);
  }
  return time;
}

}  // namespace vramtrace
