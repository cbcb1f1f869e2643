#include "analyzer/reports/export/playback.h"

#include <algorithm>
#include <array>
#include <map>

namespace vramtrace {

namespace {

class Playback {
 public:
  Playback(const Export& task, const Process& process, Listener& listener)
      : task_(task),
        listener_(listener),
        offset_ns_(task.job.time_of(process, 0)),
        last_event_(process.state().events) {}

  void restore(const Ledger& restored) {
    const ledger::State& state = restored.state();
    const uint64_t missed = ledger::less_or_zero(state.events, ledger_.state().events);
    if (over_ || missed == 0) return;
    task_.on_events_read(missed);
    ledger_ = restored;
    const uint64_t now = offset_ns_ + state.now.time_ns;
    if (now < task_.from_ns) {
      behind_ = true;
    } else if (now > task_.to_ns || state.events > last_event_) {
      over_ = true;
    } else {
      resume(now, missed);
    }
  }

  void apply(std::span<const Event> events) {
    if (over_) return;
    for (const Event& event : events) {
      Event shown = event;
      shown.time_ns += offset_ns_;
      if (behind_ && shown.time_ns >= task_.from_ns) resume(task_.from_ns, 0);
      over_ = shown.time_ns > task_.to_ns || ledger_.state().events >= last_event_;
      if (over_) return;
      ledger_.apply(event);
      behind_ = shown.time_ns < task_.from_ns;
      if (behind_ || event.device >= format::kMaxDevices) continue;
      if (event.op > Op::kShutdown || (event.op <= Op::kFail && event.memory() > Memory::kPinned))
        continue;
      listener_.hear(shown, owner_of(event), ledger_.state());
    }
    task_.on_events_read(events.size());
  }

 private:
  void resume(uint64_t time_ns, uint64_t dropped) {
    behind_ = false;
    owners_.clear();
    std::vector<Event> held;
    for (const ledger::Block& block : ledger_.live_blocks()) {
      const ledger::Holder& holder = ledger_.state().holders[block.holder];
      held.push_back({.time_ns = offset_ns_ + block.birth_ns,
                      .address = block.address,
                      .amount = block.bytes,
                      .stack = holder.stack,
                      .detail = detail_of(holder.memory),
                      .device = holder.device});
      owners_[BlockKey(held.back())] = holder.stack;
    }
    std::ranges::sort(held, {},
                      [](const Event& one) { return std::pair(one.time_ns, one.address); });
    listener_.resume(time_ns, dropped, held, ledger_.state());
  }

  uint32_t owner_of(const Event& event) {
    if (event.op == Op::kAlloc && owners_.size() < ledger::kMaxBlocks) {
      owners_[BlockKey(event)] = event.stack;
    }
    if (event.op != Op::kFree) return event.stack;
    const auto block = owners_.extract(BlockKey(event));
    return block ? block.mapped() : 0;
  }

  const Export& task_;
  Listener& listener_;
  uint64_t offset_ns_;
  uint64_t last_event_;
  Ledger ledger_;
  std::map<BlockKey, uint32_t> owners_;
  bool behind_ = false;  // The ledger has had events that the listener has not.
  bool over_ = false;
};

}  // namespace

void play_back(const Export& task, const Process& process, Listener& listener) {
  Playback playback(task, process, listener);
  // The reader would take a listener's exception, as on a full disk, for damage to the trace.
  struct Stop {
    std::exception_ptr cause;
  };
  const auto guarded = [](const auto& action) {
    try {
      action();
    } catch (const std::exception&) {
      throw Stop{std::current_exception()};  // NOLINT(bugprone-std-exception-baseclass): see above
    }
  };
  try {
    trace::read_process(
        process.folder,
        {.on_events = [&](auto events) { guarded([&] { playback.apply(events); }); },
         .on_restore = [&](auto& ledger) { guarded([&] { playback.restore(ledger); }); }});
  } catch (const Stop& stop) {
    std::rethrow_exception(stop.cause);
  }
}

const char* kind_of(const Event& event) {
  static constexpr std::array kMemories = {"tensor", "cache", "direct", "pooled", "pinned"};
  static constexpr std::array kWorks = {"kernel", "graph", "copy", "memset", "sync", "touch"};
  static constexpr std::array kMetrics = {"process_bytes", "device_bytes", "utilisation"};
  const auto pick = [&](const auto& names) {
    return event.detail < names.size() ? names[event.detail] : "unknown";
  };
  if (event.op <= Op::kFail) return pick(kMemories);
  if (event.op >= Op::kUse && event.op <= Op::kWorkCount) return pick(kWorks);
  return event.op == Op::kSample ? pick(kMetrics) : "";
}

}  // namespace vramtrace
