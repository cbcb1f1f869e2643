#include "analyzer/analyses/playback.h"

#include <algorithm>
#include <array>
#include <set>

namespace vramtrace {

namespace {

class Playback : public trace::Observer {
 public:
  Playback(const PlaybackRange& range, const Process& process, Listener& listener)
      : range_(range),
        listener_(listener),
        offset_ns_(range.offset_ns),
        last_event_(process.state().events) {}

  void restore(const Ledger& before, const Ledger& restored) override {
    const ledger::State& state = restored.state();
    const uint64_t missed = less_or_zero(state.events, before.state().events);
    if (over_ || missed == 0) return;
    range_.on_events_read(missed);
    const uint64_t now = offset_ns_ + state.now.time_ns;
    if (now < range_.from_ns) {
      behind_ = true;
    } else if (now > range_.to_ns || state.events > last_event_) {
      over_ = true;
    } else {
      resume(now, missed, restored);
    }
  }

  size_t look_ahead(std::span<const Event> events, const Ledger& ledger) override {
    if (over_) return 0;
    const auto before = [&](uint64_t time_ns) {
      return static_cast<size_t>(
          std::ranges::partition_point(
              events, [&](const Event& event) { return offset_ns_ + event.time_ns < time_ns; }) -
          events.begin());
    };
    size_t count = before(range_.from_ns);
    if (behind_ && count == 0) resume(range_.from_ns, 0, ledger);
    behind_ = count > 0;
    if (!behind_) count = range_.to_ns == UINT64_MAX ? events.size() : before(range_.to_ns + 1);
    count = std::min<uint64_t>(count, less_or_zero(last_event_, ledger.state().events));
    range_.on_events_read(count);
    return count;
  }

  void take(const Event& event, const Ledger& ledger) override {
    if (behind_ || event.device >= format::kMaxDevices) return;
    if (event.op == Op::kEvict || event.op == Op::kRestore) return change_residence(event, ledger);
    if (event.op > Op::kMark || (event.op <= Op::kFail && event.memory() > Memory::kPinned)) return;
    if (event.op == Op::kFree && asleep_.erase(BlockKey(event)) > 0) return;
    Event shown = event;
    shown.time_ns += offset_ns_;
    listener_.hear(shown, owner_of(event), ledger.state());
  }

 private:
  // To a listener, a tensor that sleeps is freed, and is made again when it wakes.
  void change_residence(const Event& change, const Ledger& ledger) {
    ledger.for_each_live_block([&](const ledger::Block& block) {
      if (block.address - change.address >= change.amount) return;
      Event event = allocation_of(block, ledger);
      const bool is_asleep = (block.flags & kEvicted) != 0;
      if (is_asleep ? !asleep_.insert(BlockKey(event)).second : asleep_.erase(BlockKey(event)) == 0)
        return;
      event.time_ns = offset_ns_ + change.time_ns;
      event.thread = change.thread;
      if (is_asleep) {
        event.op = Op::kFree;
        event.stack = change.stack;
      }
      listener_.hear(event, owner_of(event), ledger.state());
    });
  }

  Event allocation_of(const ledger::Block& block, const Ledger& ledger) const {
    const ledger::StackTotals& totals = ledger.state().stacks[block.totals];
    return {.time_ns = offset_ns_ + block.birth.time_ns,
            .address = block.address,
            .amount = block.bytes,
            .stack = totals.stack,
            .detail = detail_of(totals.memory),
            .device = totals.device};
  }

  void resume(uint64_t time_ns, uint64_t dropped, const Ledger& ledger) {
    behind_ = false;
    owners_ = {};
    asleep_.clear();
    std::vector<Event> held;
    for (const ledger::Block& block : ledger.live_blocks()) {
      const Event event = allocation_of(block, ledger);
      if ((block.flags & kEvicted) != 0) {
        asleep_.insert(BlockKey(event));
      } else {
        held.push_back(event);
        owner_of(event);
      }
    }
    std::ranges::sort(held, {},
                      [](const Event& one) { return std::pair(one.time_ns, one.address); });
    listener_.resume(time_ns, dropped, held, ledger.state());
  }

  uint32_t owner_of(const Event& event) {
    if (event.op > Op::kFree) return event.stack;
    const uint32_t group = block_group_of(event);
    BlockOwner* known = owners_.find(event.address, group);
    const uint32_t owner = known != nullptr ? known->stack : 0;
    if (known != nullptr) owners_.erase(known);
    if (event.op == Op::kFree) return owner;
    if (owners_.size() < ledger::kMaxBlocks) owners_.insert({event.address, group, event.stack});
    return event.stack;
  }

  struct BlockOwner {
    uint64_t key = 0;
    uint32_t group = 0;
    uint32_t stack = 0;
  };

  const PlaybackRange& range_;
  Listener& listener_;
  uint64_t offset_ns_;
  uint64_t last_event_;
  ledger::FlatMap<BlockOwner> owners_;
  std::set<BlockKey> asleep_;
  bool behind_ = false;  // The ledger has had events that the listener has not.
  bool over_ = false;
};

}  // namespace

void play_back(const PlaybackRange& range, const Process& process, Listener& listener) {
  Playback playback(range, process, listener);
  process.replay(playback);
}

const char* name_of(Op op) {
  static constexpr std::array kNames = {
      "alloc", "free", "fail",       "context_open", "context_close", "select", "use",
      "wait",  "gap",  "work_count", "sample",       "shutdown",      "mark"};
  return kNames.at(static_cast<size_t>(op));
}

const char* kind_of(const Event& event) {
  static constexpr std::array kMemories = {"tensor", "cache", "direct", "pooled", "pinned"};
  static constexpr std::array kWorks = {"kernel", "graph", "copy", "memset", "sync", "touch"};
  static constexpr std::array kMetrics = {"process_bytes", "device_bytes", "utilisation"};
  static constexpr std::array kMarks = {"backward", "backward_end", "model_call", "step",
                                        "scope",    "scope_end",    "model_use"};
  const auto pick = [&](const auto& names) {
    return event.detail < names.size() ? names[event.detail] : "unknown";
  };
  if (event.op <= Op::kFail) return pick(kMemories);
  if (event.op >= Op::kUse && event.op <= Op::kWorkCount) return pick(kWorks);
  if (event.op == Op::kMark) return pick(kMarks);
  return event.op == Op::kSample ? pick(kMetrics) : "";
}

}  // namespace vramtrace
