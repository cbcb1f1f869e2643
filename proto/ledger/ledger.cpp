#include "proto/ledger.h"

#include <algorithm>
#include <utility>

#include "proto/ledger/history.h"
#include "proto/ledger/scopes.h"
#include "proto/ledger/turns.h"

namespace vramtrace {

using ledger::Balance;
using ledger::Calls;
using ledger::Device;
using ledger::StackTotals;

namespace {

// Half of the shortest gap that the recorder reports.
constexpr uint64_t kPauseNs = 2'500'000;
// The counts of all kinds of work for one second arrive within this.
constexpr uint64_t kOneRoundNs = 200'000'000;
// The driver takes device memory in pages of this size.
constexpr uint64_t kDriverPage = uint64_t{2} << 20;

uint64_t& part_of(Balance& balance, Memory memory) {
  switch (memory) {
    case Memory::kTensor:
      return balance.tensor;
    case Memory::kCache:
      return balance.cache;
    case Memory::kPooled:
      return balance.pooled;
    default:
      return balance.direct;
  }
}

// A copy that blocks is written both as a use and as a wait.
bool is_counted_work(const Event& event) {
  return event.op == Op::kUse ? event.work() < Work::kSync : event.work() == Work::kSync;
}

// Contexts and unattributed bytes are not live bytes, so they never move the peak. They still
// belong to it while live bytes stand at their highest, as on a GPU that has nothing but a context.
void complete_peak(Device& device) {
  if (!device.peak.unattributed) device.peak.unattributed = device.now.unattributed;
  if (device.now.live() != device.peak.live()) return;
  device.peak.context = std::max(device.peak.context, device.now.context);
  // The reading that the peak began with is older than its last blocks, and so than their rounding.
  const bool is_as_at_peak = device.now.accounted() == device.peak.accounted();
  if (is_as_at_peak || device.now.unattributed > device.peak.unattributed) {
    device.peak.unattributed = device.now.unattributed;
  }
}

}  // namespace

void Ledger::apply(const Event& event) {
  ++state_.events;
  if (event.device >= format::kMaxDevices) return;
  if (event.op <= Op::kFail && event.memory() > Memory::kPinned) return;
  state_.now.time_ns = std::max(state_.now.time_ns, event.time_ns - event.time_ns % 1000);
  switch (event.op) {
    case Op::kAlloc:
      allocate(event);
      break;
    case Op::kFree:
      free(event);
      break;
    case Op::kFail:
      fail(event);
      break;
    case Op::kContextOpen:
    case Op::kContextClose:
      change_context(event);
      break;
    case Op::kUse:
    case Op::kWait:
      if (is_counted_work(event))
        ++state_.devices[event.device].work[event.detail].seen_since_count;
      tick();
      [[fallthrough]];
    case Op::kSelect:
      add_call(event);
      break;
    case Op::kGap:
      add_call(event, stack_before_gap(event));
      break;
    case Op::kWorkCount:
      count_work(event);
      break;
    case Op::kSample:
      sample(event);
      break;
    case Op::kShutdown:
      shut_down();
      break;
    case Op::kMark:
      return add_mark(event);
    case Op::kAdopt:
      return adopt(event);
    case Op::kHandlesRise:
    case Op::kHandlesFall:
      if (!state_.shutdown_ns) add_call(event);
      return;
    case Op::kEvict:
    case Op::kRestore:
      return change_residence(event);
  }
  if (event.stack != 0) follow_thread(event);
}

void Ledger::add_mark(const Event& mark) {
  if (state_.shutdown_ns) return;
  state_.now.time_ns = std::max(state_.now.time_ns, mark.time_ns - mark.time_ns % 1000);
  if (mark.mark() == Mark::kScope || mark.mark() == Mark::kScopeEnd)
    return ledger::add_scope_mark(state_, mark);
  const uint32_t turns = ledger::add_mark(state_, mark);
  if (turns > 0)
    add_call({.amount = turns, .stack = mark.stack, .op = Op::kMark, .detail = mark.detail});
}

void Ledger::allocate(const Event& event) {
  const uint16_t account = account_of(event);
  const uint32_t group = group_of(account, event.memory());
  if (BlockEntry* stale = blocks_.find(event.address, group)) release(stale, {});
  if (!state_.last_release.blocks.empty() && event.memory() != Memory::kCache &&
      !state_.shutdown_ns) {
    end_release();
  }
  if (awaiting_retry_) note_retry(event);
  tick();
  ++state_.allocations;

  const uint32_t index = totals_index(event.stack, account, event.memory());
  StackTotals& totals = state_.stacks[index];
  save_before_change(totals);
  const uint64_t before = totals.live.bytes;
  totals.live = {before + event.amount, totals.live.blocks + 1};
  totals.allocated = {totals.allocated.bytes + event.amount, totals.allocated.blocks + 1};
  totals.max_bytes = std::max(totals.max_bytes, totals.live.bytes);
  totals.cuda_us += event.duration_us;
  totals.thread = event.thread;
  totals.flags = event.flags;
  if (blocks_.size() < ledger::kMaxBlocks) {
    BlockEntry& block = blocks_.claim(event.address, group);
    block.totals = index;
    block.bytes = event.amount;
    block.birth = state_.now;
    block.number = static_cast<uint32_t>(totals.allocated.blocks);
    block.flags = event.flags & ~kEvicted;
    block.shape = event.shape;
    block.layer_totals = 0;
    if (event.layer != 0) join_layer(block, event.layer, account);
  } else {
    ++state_.untracked_blocks;
  }
  if (!state_.shutdown_ns) {
    ledger::add_to_history(totals, before, state_.now,
                           state_.stacks.size() > ledger::kCrowdOfStacks);
    state_.last_allocation = state_.now;
  }

  Device& device = state_.devices[account];
  part_of(device.now, event.memory()) += event.amount;
  device.max_tensor = std::max(device.max_tensor, device.now.tensor);
  device.max_cache = std::max(device.max_cache, device.now.cache);
  note_rise(device, event);
}

void Ledger::note_rise(Device& device, const Event& event) {
  device.most_since_scope_mark = std::max(device.most_since_scope_mark, device.now.live());
  if (device.now.live() > device.peak.live()) {
    device.peak = device.now;
    device.peak_moment = state_.now;
    device.peak_address = event.address;
    device.peak_request = state_.request_of(event);
    ++device.peak_number;
  }
  mark_timeline(device);
}

void Ledger::free(const Event& event) {
  const uint16_t account = account_of(event);
  Device& device = state_.devices[account];
  if (BlockEntry* block = blocks_.find(event.address, group_of(account, event.memory()))) {
    release(block, event);
  } else if (state_.untracked_blocks > 0) {
    --state_.untracked_blocks;
    uint64_t& part = part_of(device.now, event.memory());
    part = less_or_zero(part, event.amount);
  } else {
    ++state_.unmatched_frees;
    return;
  }
  ++state_.frees;
  if (event.memory() != Memory::kTensor && !state_.shutdown_ns) add_call(event);
  mark_timeline(device);
}

void Ledger::release(BlockEntry* block, const Event& free) {
  if ((block->flags & kEvicted) != 0) set_resident(*block, true);
  StackTotals& totals = state_.stacks[block->totals];
  save_before_change(totals);
  totals.live = {less_or_zero(totals.live.bytes, block->bytes),
                 less_or_zero(totals.live.blocks, 1)};
  Device& device = state_.devices[totals.device];
  if (block->birth.time_ns <= device.peak_moment.time_ns && free.thread == totals.thread) {
    const bool is_scratch = block->key == device.peak_address && free.stack == totals.stack &&
                            device.peak_moment.call_count == state_.last_allocation.call_count;
    (is_scratch ? totals.peak_scratch : totals.peak_freed_by_thread) += block->bytes;
  }
  uint64_t& part = part_of(device.now, totals.memory);
  part = less_or_zero(part, block->bytes);
  if (totals.memory == Memory::kDirect && device.freed_rounding < device.now.unattributed) {
    device.freed_rounding += (kDriverPage - block->bytes % kDriverPage) % kDriverPage;
  }
  if (!state_.shutdown_ns) {
    totals.last_freeing_stack = free.stack;
    totals.last_free_call_count = state_.now.call_count;
  }
  std::vector<ledger::FreedBlock>& freed = state_.last_release.blocks;
  if (totals.memory != Memory::kCache && freed.size() < ledger::kMaxBlocks) {
    freed.push_back({block->block(), state_.now.time_ns, state_.now.call_count, free.stack,
                     totals.lives.usual(), (free.flags & kCollecting) != 0,
                     state_.shutdown_ns.has_value(), state_.now.step});
  }
  if (block->layer_totals != 0) leave_layer(*block);
  blocks_.erase(block);
}

void Ledger::change_context(const Event& event) {
  Device& device = state_.devices[event.device];
  if (event.op == Op::kContextOpen) {
    if (device.open_contexts++ == 0 && device.last_context_close.time_ns == 0)
      device.first_context_scope = state_.scope();
    device.now.context += event.amount;
    if (device.peak_number == 0) device.peak_moment = state_.now;
    complete_peak(device);
  } else {
    device.open_contexts = less_or_zero(device.open_contexts, 1);
    device.last_context_close = state_.now;
    device.now.context = less_or_zero(device.now.context, event.amount);
    if (device.now.unattributed && device.now.accounted() == 0) device.now.unattributed = 0;
  }
  mark_timeline(device);
}

void Ledger::count_work(const Event& event) {
  if (event.detail >= ledger::kCountedKinds) return;
  Device& device = state_.devices[event.device];
  ledger::Tally& tally = device.work[event.detail];
  // A count covers a whole second, and so cannot be placed between allocations. It moves the call
  // count only when there were none, as in a loop of kernels over buffers that exist already.
  if (std::exchange(tally.allocations_at_count, state_.allocations) == state_.allocations) {
    tick(less_or_zero(event.amount, tally.seen_since_count));
  }
  tally.counted += event.amount;
  tally.seen_since_count = less_or_zero(tally.seen_since_count, event.amount);
  if (event.amount == 0 || event.work() == Work::kSync) return;
  const uint64_t now = state_.now.time_ns;
  if (device.work_intervals == 0) device.first_work_ns = now;
  if (device.work_intervals == 0 || now - device.last_work_ns > kOneRoundNs)
    ++device.work_intervals;
  device.last_work_ns = now;
  mark_timeline(device).work += event.amount;
}

void Ledger::sample(const Event& event) {
  Device& device = state_.devices[event.device];
  if (event.metric() == Metric::kProcessBytes) {
    const uint64_t rest = less_or_zero(event.amount, device.now.accounted());
    device.now.unattributed = rest;
    device.freed_rounding = 0;
    if (rest > device.max_unattributed) {
      Event rise = event;
      rise.amount = rest - std::exchange(device.max_unattributed, rest);
      add_call(rise, event.stack == 0 ? device.last_stack : 0);
    }
    complete_peak(device);
  }
  ledger::Point& point = mark_timeline(device);
  if (event.metric() == Metric::kDeviceBytes) {
    device.device_bytes = event.amount;
    point.max_device_bytes = std::max(point.max_device_bytes, event.amount);
  } else if (event.metric() == Metric::kUtilisation) {
    point.utilisation_sum += event.amount;
    ++point.utilisation_samples;
  }
}

void Ledger::shut_down() {
  if (state_.shutdown_ns) return;
  state_.shutdown_ns = state_.now.time_ns;
  for (Device& device : state_.devices) device.saved_end = device.now;
}

void Ledger::tick(uint64_t ticks) {
  if (!state_.shutdown_ns) state_.now.call_count += ticks;
}

void Ledger::follow_thread(const Event& event) {
  state_.devices[event.device].last_stack = event.stack;
  ledger::Thread& thread = state_.threads[event.thread % ledger::kThreadSlots];
  if (thread.id != event.thread) {
    thread = {.id = event.thread};
  } else if (state_.now.time_ns - thread.time_ns >= kPauseNs) {
    thread.stack_before_pause = thread.stack;
    thread.pause_end_ns = state_.now.time_ns;
  }
  thread.stack = event.stack;
  thread.time_ns = state_.now.time_ns;
}

// The line that ends a gap usually allocates its result first, so the thread's very last stack is
// that same line. The one wanted came before the thread fell silent.
uint32_t Ledger::stack_before_gap(const Event& event) const {
  const ledger::Thread& thread = state_.threads[event.thread % ledger::kThreadSlots];
  if (thread.id != event.thread) return 0;
  const uint64_t now = state_.now.time_ns;
  const bool woke_in_gap = now - thread.time_ns < kPauseNs &&
                           now - thread.pause_end_ns < uint64_t{event.duration_us} * 1000;
  return woke_in_gap && thread.stack_before_pause != 0 ? thread.stack_before_pause : thread.stack;
}

Ledger::IndexEntry Ledger::entry_of(const Calls& calls) {
  return {.key = uint64_t{calls.previous} << 32 | calls.stack,
          .group = group_of(calls.device, static_cast<Memory>(calls.detail)) |
                   static_cast<uint32_t>(calls.op) << 24};
}

void Ledger::add_call(const Event& event, uint32_t previous) {
  Calls fresh{.op = event.op,
              .detail = event.detail,
              .device = event.op == Op::kFree ? account_of(event) : event.device,
              .stack = event.stack,
              .previous = previous,
              .first = state_.now};
  IndexEntry entry = entry_of(fresh);
  const IndexEntry* known = call_indexes_.find(entry.key, entry.group);
  if (known == nullptr && state_.calls.size() >= ledger::kMaxCalls) {
    fresh.stack = fresh.previous = 0;
    entry = entry_of(fresh);
    known = call_indexes_.find(entry.key, entry.group);
  }
  entry.index = known != nullptr ? known->index : state_.calls.size();
  if (known == nullptr) {
    call_indexes_.insert(entry);
    state_.calls.push_back(fresh);
  }
  Calls& calls = state_.calls[entry.index];
  const bool is_first = calls.count++ == 0;
  if (is_first || state_.now.call_count != calls.last.call_count) ++calls.rounds;
  if (is_first || !state_.now.is_in_turn_of(calls.last)) ++calls.turns;
  calls.amount += event.amount;
  calls.duration_us += event.duration_us;
  if (event.duration_us > ledger::kLongCallUs) {
    ++calls.long_count;
    calls.long_duration_us += event.duration_us;
  }
  calls.last = state_.now;
  calls.last_thread = event.thread;
}

uint32_t Ledger::totals_index(uint32_t stack, uint16_t device, Memory memory) {
  const uint32_t group = group_of(device, memory);
  if (const IndexEntry* known = totals_indexes_.find(stack, group)) return known->index;
  const auto index = static_cast<uint32_t>(state_.stacks.size());
  if (index >= ledger::kMaxStacks && stack != 0) return totals_index(0, device, memory);
  totals_indexes_.insert({stack, group, index});
  state_.stacks.push_back(
      {.stack = stack, .device = device, .memory = memory, .first = state_.now});
  return index;
}

ledger::Point& Ledger::mark_timeline(Device& device) {
  if (device.freed_rounding == 0)
    return ledger::add_to_timeline(device.timeline, device.now, state_.now);
  // A total that is too low until the next sample does less harm than a peak that never was.
  Balance certain = device.now;
  certain.unattributed = less_or_zero(certain.unattributed.value_or(0), device.freed_rounding);
  return ledger::add_to_timeline(device.timeline, certain, state_.now);
}

const Balance& Ledger::end_balance(uint16_t device) const {
  return state_.shutdown_ns ? state_.devices[device].saved_end : state_.devices[device].now;
}

std::vector<ledger::Block> Ledger::live_blocks() const {
  std::vector<ledger::Block> blocks;
  blocks.reserve(blocks_.size());
  for_each_live_block([&](const ledger::Block& block) { blocks.push_back(block); });
  return blocks;
}

}  // namespace vramtrace
