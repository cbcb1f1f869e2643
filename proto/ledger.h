// The ledger: events in; live blocks, totals by stack, steps, lifetimes and the peak out.
//
// The recorder keeps one to write checkpoints, and the analyzer one to read the trace. Its memory
// does not grow with the length of the run, and every finding rests on it, so a trace whose old
// events were dropped gives the same findings as a whole one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/event.h"
#include "proto/ledger/flat_map.h"
#include "proto/ledger/state.h"

namespace vramtrace {

class Ledger {
 public:
  // Takes any event: unknown kinds and frees of unknown blocks are only counted.
  void apply(const Event& event);

  // For a mark that the analyzer infers, and that is no event of the trace.
  void add_mark(const Event& mark);

  // A pb::Checkpoint.
  std::string checkpoint() const;
  // Throws std::runtime_error when the message is malformed or over a limit.
  static Ledger restore(std::string_view message);
  // How many events a checkpoint stands for, without reading the rest. Throws likewise.
  static uint64_t events_before(std::string_view message);

  const ledger::State& state() const { return state_; }
  size_t live_block_count() const { return blocks_.size(); }
  // In no particular order.
  std::vector<ledger::Block> live_blocks() const;
  void for_each_live_block(const auto& visit) const {
    blocks_.for_each([&](const BlockEntry& entry) { visit(entry.block()); });
  }

  // What a stack or a layer had at its device's peak.
  ledger::Amount at_peak(const auto& totals) const {
    const bool saved = totals.peak_number == state_.devices[totals.device].peak_number;
    return saved ? totals.saved_peak : totals.live;
  }
  // The end is the moment of kShutdown, before the clean-up; without one, it is now.
  ledger::Amount at_end(const auto& totals) const {
    return totals.end_saved ? totals.saved_end : totals.live;
  }
  const ledger::Balance& end_balance(uint16_t device) const;

 private:
  struct BlockEntry {
    uint64_t key = 0;  // The address.
    uint32_t group = 0;
    uint32_t totals = 0;
    uint64_t bytes = 0;
    ledger::Moment birth;
    uint32_t number = 0;
    uint16_t flags = 0;
    uint16_t shape = 0;
    uint32_t layer_totals = 0;

    ledger::Block block() const {
      return {totals, number, key, bytes, birth, flags, shape, layer_totals};
    }
  };
  struct PartialLoss {
    ledger::Amount amount;
    const ledger::FreedBlock* oldest = nullptr;
    const ledger::FreedBlock* newest = nullptr;
  };
  struct IndexEntry {
    uint64_t key = 0;
    uint32_t group = 0;
    uint32_t index = 0;
  };

  static uint32_t group_of(uint16_t device, Memory memory) {
    return 1U << 31 | static_cast<uint32_t>(device) << 8 | detail_of(memory);
  }
  static IndexEntry entry_of(const ledger::Calls& calls);
  static uint16_t account_of(const Event& event) {
    return event.memory() == Memory::kPinned ? ledger::kHost : event.device;
  }

  void allocate(const Event& event);
  void free(const Event& event);
  void note_rise(ledger::Device& device, const Event& event);
  void change_residence(const Event& event);
  void set_resident(BlockEntry& block, bool is_resident);
  void adopt(const Event& event);
  void join_layer(BlockEntry& block, uint32_t layer, uint16_t device);
  void leave_layer(const BlockEntry& block);
  void release(BlockEntry* block, const Event& free);
  void end_release();
  void add_losses();
  void change_context(const Event& event);
  void count_work(const Event& event);
  void sample(const Event& event);
  void fail(const Event& event);
  void note_retry(const Event& event);
  void shut_down();
  void tick(uint64_t ticks = 1);
  void follow_thread(const Event& event);
  uint32_t stack_before_gap(const Event& event) const;
  void add_call(const Event& event, uint32_t previous = 0);
  uint32_t totals_index(uint32_t stack, uint16_t device, Memory memory);
  // A new peak copies nothing. Totals that have not changed since still have what they had then.
  // Returns whether the peak has moved.
  bool save_amounts(auto& totals) {
    if (state_.shutdown_ns && !std::exchange(totals.end_saved, true))
      totals.saved_end = totals.live;
    const uint64_t peak_number = state_.devices[totals.device].peak_number;
    if (std::exchange(totals.peak_number, peak_number) == peak_number) return false;
    totals.saved_peak = totals.live;
    return true;
  }
  void save_before_change(ledger::StackTotals& totals) {
    if (save_amounts(totals)) totals.peak_freed_by_thread = totals.peak_scratch = 0;
  }
  ledger::Point& mark_timeline(ledger::Device& device);
  void rebuild_indexes(const std::vector<ledger::Block>& blocks);

  ledger::State state_;
  ledger::FlatMap<BlockEntry> blocks_;
  ledger::FlatMap<IndexEntry> totals_indexes_;
  ledger::FlatMap<IndexEntry> call_indexes_;
  ledger::FlatMap<IndexEntry> layer_indexes_;
  std::vector<PartialLoss> losses_;  // By stack, and empty outside add_losses.
  bool awaiting_retry_ = false;      // Some entry of `failures` may be.
};

}  // namespace vramtrace
