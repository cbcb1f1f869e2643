#include "proto/ledger.h"

#include <algorithm>
#include <utility>

#include "proto/ledger/history.h"

namespace vramtrace {

using ledger::Amount;
using ledger::Balance;
using ledger::Calls;
using ledger::Device;
using ledger::Holder;
using ledger::less_or_zero;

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
  }
  if (event.stack != 0) follow_thread(event);
}

void Ledger::allocate(const Event& event) {
  const uint16_t account = account_of(event);
  const uint32_t group = group_of(account, event.memory());
  if (BlockEntry* stale = blocks_.find(event.address, group)) release(stale, 0, 0);
  if (awaiting_retry_) note_retry(event);
  tick();
  ++state_.allocations;

  const uint32_t index = holder_index(event.stack, account, event.memory());
  if (blocks_.size() < ledger::kMaxBlocks) {
    blocks_.insert({event.address, group, index, event.amount, state_.now.time_ns});
  } else {
    ++state_.untracked_blocks;
  }

  Holder& holder = state_.holders[index];
  save_before_change(holder);
  const Amount before = holder.live;
  holder.live = {before.bytes + event.amount, before.blocks + 1};
  holder.allocated = {holder.allocated.bytes + event.amount, holder.allocated.blocks + 1};
  holder.cuda_us += event.duration_us;
  holder.thread = event.thread;
  if (holder.live.bytes > holder.crest.bytes) holder.crest = holder.live;
  if (holder.live.bytes > holder.max_bytes) {
    holder.max_bytes = holder.live.bytes;
    ++holder.highs;
  }
  if (holder.bursts == 0 || holder.frees_seen != state_.frees) ++holder.bursts;
  holder.frees_seen = state_.frees;
  if (!state_.shutdown_ns) {
    ledger::add_to_history(holder, before, state_.now);
    state_.last_allocation = state_.now;
  }

  Device& device = state_.devices[account];
  part_of(device.now, event.memory()) += event.amount;
  device.max_tensor = std::max(device.max_tensor, device.now.tensor);
  device.max_cache = std::max(device.max_cache, device.now.cache);
  if (device.now.live() > device.peak.live()) {
    device.peak = device.now;
    device.peak_moment = state_.now;
    device.peak_address = event.address;
    ++device.peak_number;
  }
  mark_timeline(device);
}

void Ledger::free(const Event& event) {
  const uint16_t account = account_of(event);
  Device& device = state_.devices[account];
  if (BlockEntry* block = blocks_.find(event.address, group_of(account, event.memory()))) {
    release(block, event.stack, event.thread);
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

void Ledger::release(BlockEntry* block, uint32_t stack, uint32_t thread) {
  Holder& holder = state_.holders[block->holder];
  save_before_change(holder);
  holder.live = {less_or_zero(holder.live.bytes, block->bytes),
                 less_or_zero(holder.live.blocks, 1)};
  Device& device = state_.devices[holder.device];
  if (block->birth_ns <= device.peak_moment.time_ns && thread == holder.thread) {
    const bool is_scratch = block->key == device.peak_address && stack == holder.stack &&
                            device.peak_moment.clock == state_.last_allocation.clock;
    (is_scratch ? holder.peak_scratch : holder.peak_freed_by_thread) += block->bytes;
  }
  uint64_t& part = part_of(device.now, holder.memory);
  part = less_or_zero(part, block->bytes);
  if (holder.memory == Memory::kDirect && device.freed_rounding < device.now.unattributed) {
    device.freed_rounding += (kDriverPage - block->bytes % kDriverPage) % kDriverPage;
  }
  blocks_.erase(block);

  if (holder.live.bytes >= holder.crest.bytes / 2 || state_.shutdown_ns) return;
  ledger::Drains& drains = holder.drains;
  if (stack != drains.last_stack) {
    if (drains.count > 0 && stack != drains.earlier_stack) ++drains.stack_changes;
    drains.earlier_stack = std::exchange(drains.last_stack, stack);
  }
  ++drains.count;
  drains.last = state_.now;
  drains.last_crest = std::exchange(holder.crest, {});
}

void Ledger::change_context(const Event& event) {
  Device& device = state_.devices[event.device];
  if (event.op == Op::kContextOpen) {
    ++device.open_contexts;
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
  // A count covers a whole second, and so cannot be placed between allocations. It moves the clock
  // only when there were none, as in a loop of kernels over buffers that exist already.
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
  if (!state_.shutdown_ns) state_.now.clock += ticks;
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
  const uint64_t interval = calls.count++ > 0 ? state_.now.clock - calls.last.clock : 1;
  if (interval > 0) ++calls.rounds;
  if (interval > ledger::kPauseTicks) {
    ++calls.pauses;
    calls.paused_ticks += interval;
  }
  calls.amount += event.amount;
  calls.duration_us += event.duration_us;
  if (event.duration_us > ledger::kLongCallUs) {
    ++calls.long_count;
    calls.long_duration_us += event.duration_us;
  }
  calls.last = state_.now;
  calls.last_thread = event.thread;
}

uint32_t Ledger::holder_index(uint32_t stack, uint16_t device, Memory memory) {
  const uint32_t group = group_of(device, memory);
  if (const IndexEntry* known = holder_indexes_.find(stack, group)) return known->index;
  const auto index = static_cast<uint32_t>(state_.holders.size());
  if (index >= ledger::kMaxHolders && stack != 0) return holder_index(0, device, memory);
  holder_indexes_.insert({stack, group, index});
  state_.holders.push_back(
      {.stack = stack, .device = device, .memory = memory, .first = state_.now});
  return index;
}

// A new peak copies nothing. A holder that has not changed since still has what it had then.
void Ledger::save_before_change(Holder& holder) {
  const uint64_t peak_number = state_.devices[holder.device].peak_number;
  if (std::exchange(holder.peak_number, peak_number) != peak_number) {
    holder.saved_peak = holder.live;
    holder.peak_freed_by_thread = holder.peak_scratch = 0;
  }
  if (state_.shutdown_ns && !std::exchange(holder.end_saved, true)) holder.saved_end = holder.live;
}

ledger::Point& Ledger::mark_timeline(Device& device) {
  if (device.freed_rounding == 0)
    return ledger::add_to_timeline(device.timeline, device.now, state_.now);
  // A total that is too low until the next sample does less harm than a peak that never was.
  Balance certain = device.now;
  certain.unattributed = less_or_zero(certain.unattributed.value_or(0), device.freed_rounding);
  return ledger::add_to_timeline(device.timeline, certain, state_.now);
}

Amount Ledger::at_peak(const Holder& holder) const {
  const bool saved = holder.peak_number == state_.devices[holder.device].peak_number;
  return saved ? holder.saved_peak : holder.live;
}

Amount Ledger::at_end(const Holder& holder) const {
  return holder.end_saved ? holder.saved_end : holder.live;
}

const Balance& Ledger::end_balance(uint16_t device) const {
  return state_.shutdown_ns ? state_.devices[device].saved_end : state_.devices[device].now;
}

std::vector<ledger::Block> Ledger::live_blocks() const {
  std::vector<ledger::Block> blocks;
  blocks.reserve(blocks_.size());
  blocks_.for_each([&](const BlockEntry& block) {
    blocks.push_back({block.holder, block.key, block.bytes, block.birth_ns});
  });
  return blocks;
}

}  // namespace vramtrace
