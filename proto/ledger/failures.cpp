// Failed requests: the events before one may be dropped, so the ledger describes the device at
// once.
#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

#include "proto/ledger.h"

namespace vramtrace {

using ledger::Block;
using ledger::Failures;
using ledger::OomSnapshot;
using ledger::State;

namespace {

constexpr size_t kHoldingsInSnapshot = 64;
constexpr size_t kSegmentsInSnapshot = 8;
constexpr size_t kGroupsInSnapshot = 8192;  // A hundred layers of a large model, with adapters.
constexpr size_t kSnapshotsWithGroups = 8;

// A snapshot reads every stack and block. Over a run, that may cost this much and no more.
constexpr uint64_t kFreeSnapshotCost = uint64_t{1} << 24;
constexpr uint64_t kSnapshotCostPerEvent = 4;

template <typename Item, typename Weight>
void keep_heaviest(std::vector<Item>& items, size_t count, Weight weight) {
  std::ranges::stable_sort(items, std::greater(), weight);
  items.resize(std::min(items.size(), count));
  items.shrink_to_fit();
}

// Both lists are sorted by address.
void describe_cache(const std::vector<Block>& segments, const std::vector<Block>& inner,
                    OomSnapshot& snapshot) {
  if (!inner.empty() && (inner.back().address & kSyntheticAddress) != 0) return;
  uint64_t largest_free = 0;
  auto block = inner.begin();
  for (const Block& segment : segments) {
    if ((segment.address & kSyntheticAddress) != 0) return;
    ledger::PartlyUsedSegment partly_used{.bytes = segment.bytes, .free_bytes = segment.bytes};
    const uint64_t end = segment.address + segment.bytes;
    uint64_t free_from = segment.address;
    for (; block != inner.end() && block->address < end; ++block) {
      if (block->address < segment.address) continue;
      largest_free = std::max(largest_free, less_or_zero(block->address, free_from));
      free_from = block->address + block->bytes;
      partly_used.free_bytes = less_or_zero(partly_used.free_bytes, block->bytes);
      if (block->bytes > partly_used.largest.amount.bytes) {
        partly_used.largest = {block->totals, {block->bytes, 1}};
      }
    }
    largest_free = std::max(largest_free, less_or_zero(end, free_from));
    if (partly_used.largest.amount.blocks > 0 && partly_used.free_bytes > 0)
      snapshot.segments.push_back(partly_used);
  }
  snapshot.largest_free_block = largest_free;
}

std::vector<ledger::BlockGroup> group_blocks(const State& state, const std::vector<Block>& blocks,
                                             uint16_t device) {
  std::map<std::tuple<uint32_t, uint16_t, uint16_t, uint32_t, uint32_t, uint32_t>,
           ledger::BlockGroup>
      alike;
  for (const Block& block : blocks) {
    const ledger::StackTotals& totals = state.stacks[block.totals];
    if (totals.device != device || totals.memory == Memory::kCache) continue;
    const uint32_t layer = block.layer_totals != 0 ? state.layers[block.layer_totals - 1].layer : 0;
    const auto [known, is_new] = alike.try_emplace(
        {block.totals, block.flags, block.shape, layer,
         std::min(state.now.pass - block.birth.pass, 2U),
         std::min(state.now.step - block.birth.step, 2U)},
        ledger::BlockGroup{block.totals, block.flags, block.shape, layer, {}, block.birth});
    ledger::BlockGroup& group = known->second;
    group.amount = {group.amount.bytes + block.bytes, group.amount.blocks + 1};
    if (block.birth.call_count < group.birth.call_count) group.birth = block.birth;
  }
  std::vector<ledger::BlockGroup> groups;
  groups.reserve(alike.size());
  for (const auto& [key, group] : alike) groups.push_back(group);
  keep_heaviest(groups, kGroupsInSnapshot, [](auto& group) { return group.amount.bytes; });
  return groups;
}

// Refusals that the cache may yet get round give way first, and then the oldest.
void drop_old_groups(State& state) {
  std::vector<Failures*> all;
  for (Failures& failures : state.failures) {
    if (!failures.snapshot.groups.empty()) all.push_back(&failures);
  }
  const auto worth = [](const Failures* one) {
    return std::pair(one->memory != Memory::kCache, one->snapshot.time_ns);
  };
  if (all.size() > kSnapshotsWithGroups)
    (*std::ranges::min_element(all, {}, worth))->snapshot.groups =
        std::vector<ledger::BlockGroup>();
}

OomSnapshot describe(const State& state, std::vector<Block> blocks, uint16_t device) {
  OomSnapshot snapshot{.time_ns = state.now.time_ns};
  for (uint32_t index = 0; index < state.stacks.size(); ++index) {
    const ledger::StackTotals& totals = state.stacks[index];
    if (totals.device == device && totals.live.blocks > 0) {
      snapshot.holdings.push_back({index, totals.live});
    }
  }
  keep_heaviest(snapshot.holdings, kHoldingsInSnapshot,
                [](auto& held) { return held.amount.bytes; });

  std::erase_if(blocks, [](const Block& block) { return (block.flags & kEvicted) != 0; });
  std::ranges::sort(blocks, {}, &Block::address);
  snapshot.groups = group_blocks(state, blocks, device);
  std::vector<Block> segments;
  std::vector<Block> inner;
  for (const Block& block : blocks) {
    const ledger::StackTotals& totals = state.stacks[block.totals];
    if (totals.device != device || totals.memory == Memory::kDirect) continue;
    (totals.memory == Memory::kCache ? segments : inner).push_back(block);
  }
  describe_cache(segments, inner, snapshot);
  keep_heaviest(snapshot.segments, kSegmentsInSnapshot, &ledger::PartlyUsedSegment::free_bytes);
  return snapshot;
}

// When the list is full, the entry that failed longest ago gives way.
Failures& entry_for(State& state, uint32_t stack, uint16_t device, Memory memory) {
  for (Failures& failures : state.failures) {
    if (failures.stack == stack && failures.device == device && failures.memory == memory) {
      return failures;
    }
  }
  if (state.failures.size() == ledger::kMaxFailures) {
    state.failures.erase(std::ranges::min_element(
        state.failures, {}, [](const Failures& failures) { return failures.last.time_ns; }));
  }
  state.failures.push_back(
      {.stack = stack, .device = device, .memory = memory, .first = state.now});
  return state.failures.back();
}

}  // namespace

void Ledger::fail(const Event& event) {
  const uint16_t device = account_of(event);
  // Once PyTorch has given up, the next block that its cache gets is for another request.
  for (Failures& failures : state_.failures) {
    if (event.memory() == Memory::kTensor && failures.thread == event.thread) {
      failures.awaiting_retry = false;
      if (failures.memory == Memory::kCache) failures.snapshot.groups.clear();
    }
  }
  Failures& failures = entry_for(state_, event.stack, device, event.memory());
  ++failures.count;
  failures.last_recovered = false;
  failures.awaiting_retry = awaiting_retry_ = true;
  failures.last = state_.now;
  failures.thread = event.thread;
  failures.request = event.amount;
  failures.details = state_.request_of(event);
  if (event.address != 0) failures.record = event.address;
  failures.balance = state_.devices[device].now;

  // Requests that may yet be retried leave half of the budget to those that are final.
  const uint64_t budget = kFreeSnapshotCost + kSnapshotCostPerEvent * state_.events;
  if (state_.snapshot_cost <= (event.memory() == Memory::kCache ? budget / 2 : budget)) {
    state_.snapshot_cost += state_.stacks.size() + blocks_.size();
    failures.snapshot = describe(state_, live_blocks(), device);
    drop_old_groups(state_);
  }
}

void Ledger::note_retry(const Event& event) {
  awaiting_retry_ = false;
  for (Failures& failures : state_.failures) {
    if (failures.awaiting_retry && failures.thread == event.thread &&
        failures.memory == event.memory() && failures.device == account_of(event)) {
      failures.awaiting_retry = false;
      failures.last_recovered = failures.stack == event.stack || failures.request == event.amount;
      failures.recovered += failures.last_recovered ? 1 : 0;
      if (failures.last_recovered) failures.snapshot.groups.clear();
    }
    awaiting_retry_ |= failures.awaiting_retry;
  }
}

}  // namespace vramtrace
