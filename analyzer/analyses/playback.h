// Reads a process's events once more, in order and one block of the trace at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "analyzer/model/process.h"

namespace vramtrace {

// Times are since the job's start.
class Listener {
 public:
  virtual ~Listener() = default;

  // Events were skipped: `dropped` of them because the trace no longer has them, or none when the
  // export starts late. `held` has a kAlloc for each block that is live now, oldest first.
  virtual void resume(uint64_t time_ns, uint64_t dropped, std::span<const Event> held,
                      const ledger::State& state) = 0;
  // `state` includes the event. `owner` is its stack, and for a free that of the allocation.
  virtual void hear(const Event& event, uint32_t owner, const ledger::State& state) = 0;
};

struct PlaybackRange {
  uint64_t offset_ns = 0;  // Of the process's start, since the job's.
  uint64_t from_ns = 0;
  uint64_t to_ns = UINT64_MAX;
  std::function<void(uint64_t)> on_events_read = [](uint64_t /*more*/) {};
};

// Stops where the model did, so a job that is still running gives no stack that the model lacks.
void play_back(const PlaybackRange& range, const Process& process, Listener& listener);

// "alloc", "free" and so on, for each event that a listener hears.
const char* name_of(Op op);
// "tensor", "kernel", "utilisation" and so on: what `detail` means. Empty where it means nothing.
const char* kind_of(const Event& event);

// With its address, this names a live block in a ledger::FlatMap.
inline uint32_t block_group_of(const Event& block) {
  return (ledger_device_of(block) + 1U) << 8 | block.detail;
}

// Names a live block.
struct BlockKey {
  explicit BlockKey(const Event& event)
      : device(ledger_device_of(event)), memory(event.memory()), address(event.address) {}
  auto operator<=>(const BlockKey&) const = default;

  uint16_t device;
  Memory memory;
  uint64_t address;
};

}  // namespace vramtrace
