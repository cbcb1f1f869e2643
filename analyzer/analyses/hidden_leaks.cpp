#include "analyzer/analyses/hidden_leaks.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "analyzer/analyses/tuning.h"

namespace vramtrace {

namespace {

using ledger::Calls;

class HiddenLeakFinder {
 public:
  HiddenLeakFinder(const Process& process, const Gpu& gpu, std::span<const Oom> ooms)
      : process_(process), gpu_(gpu), failure_(last_failure_on(ooms, gpu.ordinal)) {}

  std::vector<HiddenLeak> of_handles() const {
    std::map<std::tuple<uint8_t, const Site*, const Site*>, Pile> piles;
    for (const Calls& calls : process_.state().calls) {
      if ((calls.op != Op::kHandlesRise && calls.op != Op::kHandlesFall) ||
          calls.device != gpu_.ordinal || calls.detail > detail_of(Handle::kGraph))
        continue;
      const auto [line, own_line] = process_.stacks.blame(calls.stack).lines;
      piles[{calls.detail, line, own_line}].add(calls);
    }
    std::vector<HiddenLeak> leaks;
    for (const auto& [key, pile] : piles) {
      if (pile.heaviest == nullptr) continue;
      if (const auto leak = judge(pile)) leaks.push_back(*leak);
    }
    return leaks;
  }

  // Modules load in the first steps and then no more, so only the later half of the run counts, and
  // both of its quarters must rise.
  std::optional<HiddenLeak> of_bytes() const {
    Pile pile;
    for (const Calls& calls : process_.state().calls) {
      if (calls.op == Op::kSample && calls.device == gpu_.ordinal) pile.add(calls);
    }
    const uint64_t half = unattributed_by(part_of_run(2));
    const uint64_t later = unattributed_by(part_of_run(3));
    const uint64_t last = process_.device(gpu_.ordinal).max_unattributed;
    if (pile.times < tuning::kMany || std::min(later - half, last - later) < tuning::kLeakBytes / 4)
      return std::nullopt;
    HiddenLeak leak = leak_of(pile);
    leak.is_line_near = leak.stack == 0;
    if (leak.is_line_near) leak.stack = pile.heaviest->previous;
    leak.count = pile.times;
    leak.bytes = last;
    leak.is_certain = last - half >= tuning::kLeakBytes && is_sure_of(pile, last - half);
    return leak;
  }

 private:
  struct Pile {
    void add(const Calls& calls) {
      if (calls.op == Op::kHandlesFall) {
        gone += calls.amount;
        return;
      }
      if (heaviest == nullptr) window.first = calls.first;
      if (calls.last.time_ns >= window.last.time_ns) window.last = calls.last;
      if (heaviest == nullptr || calls.amount > heaviest->amount) heaviest = &calls;
      times += calls.count;
      rounds += calls.rounds;
      turns += calls.turns;
    }

    const Calls* heaviest = nullptr;
    Window window;
    uint64_t times = 0;
    uint64_t gone = 0;
    uint64_t rounds = 0;
    uint64_t turns = 0;
  };

  HiddenLeak leak_of(const Pile& pile) const {
    return {.process = &process_,
            .device = gpu_.ordinal,
            .stack = pile.heaviest->stack,
            .window = pile.window,
            .ran_out = failure_ != nullptr};
  }

  // A pool is filled at once or early on, and a job that tunes kernels loads many before it starts.
  std::optional<HiddenLeak> judge(const Pile& pile) const {
    HiddenLeak leak = leak_of(pile);
    leak.kind = static_cast<Handle>(pile.heaviest->detail);
    leak.count = less_or_zero(pile.times, pile.gone);
    const bool goes_on = pile.window.last.call_count * 4 >= end_.call_count * 3;
    if (leak.count < tuning::kMany || leak.count < pile.gone || !goes_on) return std::nullopt;
    const uint64_t measured = rise_after(leak.stack);
    leak.bytes = measured > 0 ? measured
                              : process_.device(gpu_.ordinal).max_unattributed -
                                    unattributed_by(pile.window.first.time_ns);
    const uint64_t too_many =
        leak.kind == Handle::kEvent ? tuning::kTooManyEvents : tuning::kTooManyHandles;
    // In Python an event lives only while a list has it, as a benchmark's do until they are read.
    const Site* line = process_.stacks.site(leak.stack);
    const bool may_be_meant = leak.kind == Handle::kEvent && line != nullptr && line->is_python &&
                              leak.bytes < tuning::kLeakBytes;
    const bool are_many = leak.count >= too_many / tuning::kMany;
    const bool filled_the_gpu = leak.ran_out && is_much(leak.bytes);
    if (pile.rounds < tuning::kMany && !filled_the_gpu) return std::nullopt;
    leak.is_certain = (leak.count >= too_many && !may_be_meant) || filled_the_gpu ||
                      is_much(measured) ||
                      (are_many && measured >= tuning::kLeakBytes && is_sure_of(pile, measured));
    return leak.is_certain || are_many ? std::optional(leak) : std::nullopt;
  }

  // When it had done that many quarters of its work. A start can take most of the time.
  uint64_t part_of_run(uint64_t quarters) const {
    for (const ledger::Point& point : process_.device(gpu_.ordinal).timeline.points) {
      if (point.call_count * 4 >= end_.call_count * quarters) return point.time_ns;
    }
    return end_.time_ns;
  }

  bool is_much(uint64_t bytes) const {
    return gpu_.total_bytes > 0 && ratio(bytes, gpu_.total_bytes) >= tuning::kCauseShare;
  }

  // Without steps, it may all be one long start.
  bool is_sure_of(const Pile& pile, uint64_t bytes) const {
    return (pile.turns >= tuning::kMany && pile.window.turns() >= tuning::kMany) || is_much(bytes);
  }

  // What the readings right after that line's calls showed.
  uint64_t rise_after(uint32_t stack) const {
    uint64_t bytes = 0;
    for (const Calls& calls : process_.state().calls) {
      if (calls.op == Op::kSample && calls.device == gpu_.ordinal && calls.stack != 0 &&
          calls.stack == stack)
        bytes += calls.amount;
    }
    return bytes;
  }

  // The most up to then.
  uint64_t unattributed_by(uint64_t time_ns) const {
    const ledger::Device& device = process_.device(gpu_.ordinal);
    if (time_ns >= end_.time_ns) return device.max_unattributed;
    uint64_t most = 0;
    for (const ledger::Point& point : device.timeline.points) {
      if (point.time_ns <= time_ns) most = std::max(most, point.peak.unattributed.value_or(0));
    }
    return std::min(most, device.max_unattributed);
  }

  const Process& process_;
  const Gpu& gpu_;
  const ledger::Failures* failure_;
  ledger::Moment end_ = failure_ != nullptr ? failure_->last : process_.state().now;
};

}  // namespace

std::vector<HiddenLeak> hidden_leaks_of(const Process& process, std::span<const Oom> ooms,
                                        std::span<const Leak> leaks) {
  std::vector<HiddenLeak> all;
  for (const GpuUse& use : process.gpus) {
    const HiddenLeakFinder finder(process, use.gpu, ooms);
    const std::vector<HiddenLeak> handles = finder.of_handles();
    all.insert(all.end(), handles.begin(), handles.end());
    const bool is_explained =
        std::ranges::any_of(handles, &HiddenLeak::is_certain) ||
        std::ranges::any_of(leaks, [&](const Leak& leak) {
          return leak.device() == use.gpu.ordinal && leak.lead().totals->memory != Memory::kTensor;
        });
    if (const auto bytes = is_explained ? std::nullopt : finder.of_bytes()) all.push_back(*bytes);
  }
  return all;
}

}  // namespace vramtrace
