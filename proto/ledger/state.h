// All that the ledger knows, as plain data. Each struct is the message of that name in
// ledger.proto, and `fields` lists its members in the order of their field numbers: append, never
// reorder.
//
// These are facts about the run. What they mean is for the analyzer to say.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "proto/event.h"
#include "proto/format.h"
#include "proto/numbers.h"

namespace vramtrace::ledger {

// The `device` of pinned host memory.
inline constexpr uint16_t kHost = format::kMaxDevices;

// What keeps the ledger's memory flat. Past kMaxStacks or kMaxCalls, new stacks count as stack 0.
inline constexpr size_t kMaxBlocks = size_t{3} << 19;
inline constexpr size_t kMaxStacks = size_t{1} << 17;
inline constexpr size_t kMaxCalls = size_t{1} << 17;
inline constexpr size_t kMaxLayers = size_t{1} << 17;  // Past it, tensors have none.
inline constexpr size_t kMaxSpans = 48;
inline constexpr size_t kCrowdOfStacks = 4096;
inline constexpr size_t kLevelSpans = 4;
inline constexpr size_t kMaxPoints = 1024;
inline constexpr size_t kMaxFailures = 64;
inline constexpr size_t kMaxModels = 4096;
inline constexpr size_t kMaxMarkers = 512;
inline constexpr size_t kMaxOpenScopes = 64;
inline constexpr size_t kThreadSlots = 256;

// Stands for a field of format 1, which is skipped when it is read.
struct Retired {};
inline constexpr Retired kRetired;

// A place in the run. All but the time are the same on a machine of any speed.
struct Moment {
  uint64_t time_ns = 0;
  uint64_t call_count = 0;   // Allocations, work and waits so far.
  uint32_t step = 0;         // Turns of backward() so far, or the steps that the job has marked.
  uint32_t pass = 0;         // Turns of the models' calls so far. See turns.h.
  uint32_t model_calls = 0;  // However many of them a pass has.

  bool is_in_turn_of(const Moment& other) const { return step == other.step && pass == other.pass; }

  static auto fields(auto& s) {
    return std::tie(s.time_ns, s.call_count, s.step, s.pass, s.model_calls);
  }
};

struct Amount {
  uint64_t bytes = 0;
  uint64_t blocks = 0;

  static auto fields(auto& s) { return std::tie(s.bytes, s.blocks); }
};

// A device's bytes at one moment, by Memory kind. The host has only `direct`.
struct Balance {
  uint64_t tensor = 0;
  uint64_t cache = 0;
  uint64_t direct = 0;
  uint64_t pooled = 0;
  uint64_t context = 0;
  std::optional<uint64_t> unattributed;  // As of the latest sample.

  uint64_t live() const { return tensor + direct + pooled; }
  uint64_t idle() const { return less_or_zero(cache, tensor + pooled); }
  uint64_t accounted() const { return live() + idle() + context; }
  uint64_t total() const { return accounted() + unattributed.value_or(0); }

  static auto fields(auto& s) {
    return std::tie(s.tensor, s.cache, s.direct, s.pooled, s.context, s.unattributed);
  }
};

// Consecutive allocations of one stack. Live bytes are lowest just before an allocation and highest
// just after one, so frees need no entry.
struct Span {
  Moment last;
  uint64_t floor = 0;
  uint64_t top = 0;

  static auto fields(auto& s) { return std::tie(s.last, s.floor, s.top); }
};

// How long a stack's freed blocks had lived. A block's life is the number of allocations that its
// stack made while it was live, or 0 if Python's collector freed it.
struct Lives {
  uint32_t freed = 0;  // Up to three.
  uint32_t longest = 0;
  uint32_t second = 0;
  uint32_t third = 0;

  // A life that has been reached three times, or by all that were freed.
  uint32_t usual() const { return freed > 2 ? third : freed == 2 ? second : longest; }

  static auto fields(auto& s) { return std::tie(s.freed, s.longest, s.second, s.third); }
};

// What one stack lost in one Release.
struct Loss {
  Amount amount;
  Moment oldest_birth;
  Moment newest_birth;
  uint32_t freeing_stack = 0;
  bool by_collector = false;

  static auto fields(auto& s) {
    return std::tie(s.amount, s.oldest_birth, s.newest_birth, s.freeing_stack, s.by_collector);
  }
};

// The blocks of one Memory kind that one stack allocated on one device.
struct StackTotals {
  uint32_t stack = 0;
  uint16_t device = 0;
  Memory memory = Memory::kTensor;
  Amount live;
  Amount allocated;  // Over the whole run.
  uint64_t max_bytes = 0;
  uint64_t cuda_us = 0;  // Time inside CUDA's allocation calls.
  Moment first;
  // Up to shutdown. Neighbours merge when the history is full.
  std::vector<Span> history;
  uint64_t span_allocations = 1;  // In every span but the last.
  uint64_t last_span_allocations = 0;
  // Use Ledger::at_peak and Ledger::at_end: these are only saved before the next change.
  uint64_t peak_number = 0;
  Amount saved_peak;
  bool end_saved = false;
  Amount saved_end;
  uint32_t thread = 0;  // Of the latest allocation.
  // Of `saved_peak`, the bytes that `thread` itself has freed since. Autograd's thread frees its
  // temporaries, and leaves the gradients to the job.
  uint64_t peak_freed_by_thread = 0;
  // The block that made the peak, if its own call freed it before anything else was allocated: a
  // library's workspace. It is no part of the figure above.
  uint64_t peak_scratch = 0;
  uint64_t flags = 0;  // Of the latest allocation.
  // Before shutdown.
  uint32_t last_freeing_stack = 0;
  uint64_t last_free_call_count = 0;
  // These leave out the release that is under way.
  Lives lives;
  Loss largest_loss;         // Of two blocks or more.
  uint64_t collections = 0;  // Releases in which Python's collector freed some of its blocks.

  Moment last() const { return history.empty() ? first : history.back().last; }

  static auto fields(auto& s) {
    return std::tie(s.stack, s.device, s.memory, s.live, s.allocated, s.max_bytes, s.cuda_us,
                    s.first, kRetired, kRetired, kRetired, kRetired, kRetired, s.history,
                    s.span_allocations, s.last_span_allocations, s.peak_number, s.saved_peak,
                    s.end_saved, s.saved_end, s.thread, s.peak_freed_by_thread, s.peak_scratch,
                    s.flags, s.last_freeing_stack, s.last_free_call_count, s.lives, s.largest_loss,
                    s.collections);
  }
};

// The tensors of one layer on one device. The rest of its fields are as a stack's.
struct LayerTotals {
  uint32_t layer = 0;
  uint16_t device = 0;
  Amount live;
  uint64_t peak_number = 0;
  Amount saved_peak;
  bool end_saved = false;
  Amount saved_end;

  static auto fields(auto& s) {
    return std::tie(s.layer, s.device, s.live, s.peak_number, s.saved_peak, s.end_saved,
                    s.saved_end);
  }
};

// An allocation that made a peak or failed. The fields are its event's.
struct Request {
  uint32_t stack = 0;
  uint16_t flags = 0;
  uint16_t shape = 0;
  uint32_t layer = 0;
  bool awaits_backward = false;  // As in State.
  uint32_t scope = 0;            // The name of the innermost.

  static auto fields(auto& s) {
    return std::tie(s.stack, s.flags, s.shape, s.layer, s.awaits_backward, s.scope);
  }
};

// A stretch of a device's timeline in which something happened.
struct Point {
  uint64_t time_ns = 0;  // Of `peak`.
  Balance peak;          // At the most live bytes.
  uint64_t min_live = 0;
  uint64_t max_total = 0;
  uint64_t min_idle = 0;
  uint64_t work = 0;
  uint64_t utilisation_sum = 0;
  uint64_t utilisation_samples = 0;
  uint64_t max_device_bytes = 0;
  uint64_t call_count = 0;  // At the start.
  uint64_t last_live = 0;
  uint64_t last_total = 0;

  static auto fields(auto& s) {
    return std::tie(s.time_ns, s.peak, s.min_live, s.max_total, s.min_idle, s.work,
                    s.utilisation_sum, s.utilisation_samples, s.max_device_bytes, s.call_count,
                    s.last_live, s.last_total);
  }
};

// Each point covers 2^shift ns, aligned. Until the next point, its `last_` figures hold.
struct Timeline {
  uint32_t shift = 10;
  std::vector<Point> points;

  static auto fields(auto& s) { return std::tie(s.shift, s.points); }
};

inline constexpr size_t kCountedKinds = detail_of(Work::kSync) + 1;

// A device's calls of one kind of Work.
struct Tally {
  uint64_t counted = 0;           // The sum of the kWorkCount events.
  uint64_t seen_since_count = 0;  // Calls that had an event of their own.
  uint64_t allocations_at_count = 0;

  uint64_t calls() const { return counted + seen_since_count; }

  static auto fields(auto& s) {
    return std::tie(s.counted, s.seen_since_count, s.allocations_at_count);
  }
};

struct Device {
  Balance now;
  Balance peak;  // At the first moment of the most live bytes.
  Moment peak_moment;
  uint64_t peak_number = 0;  // How many times the peak has moved.
  Balance saved_end;         // Use Ledger::end_balance.
  uint64_t max_tensor = 0;
  uint64_t max_cache = 0;
  uint64_t max_unattributed = 0;
  std::vector<Tally> work = std::vector<Tally>(kCountedKinds);  // By Work.
  uint64_t work_intervals = 0;  // Roughly, the seconds with work. Here a sync is none.
  uint64_t first_work_ns = 0;
  uint64_t last_work_ns = 0;
  std::optional<uint64_t> device_bytes;  // The latest sample.
  uint32_t last_stack = 0;
  Timeline timeline;
  uint32_t open_contexts = 0;
  Moment last_context_close;
  uint64_t peak_address = 0;  // Of the block that made the peak.
  // The most of `now.unattributed` that was rounding of blocks which were freed since the sample.
  uint64_t freed_rounding = 0;
  Request peak_request;
  uint64_t most_since_scope_mark = 0;  // Live bytes.
  uint32_t first_context_scope = 0;

  uint64_t calls_of(Work kind) const { return work[detail_of(kind)].calls(); }

  static auto fields(auto& s) {
    return std::tie(s.now, s.peak, s.peak_moment, s.peak_number, s.saved_end, s.max_tensor,
                    s.max_cache, s.max_unattributed, s.work, s.work_intervals, s.first_work_ns,
                    s.last_work_ns, s.device_bytes, s.last_stack, s.timeline, s.open_contexts,
                    s.last_context_close, s.peak_address, s.freed_rounding, s.peak_request,
                    s.most_since_scope_mark, s.first_context_scope);
  }
};

inline constexpr uint32_t kLongCallUs = 20'000;

// The events of one kind from one stack on one device: kSelect, kUse, kWait, kGap, kFree of all but
// tensors, and kSample for each new high of unattributed bytes, with the rise as its amount.
// Also kMark, whose amount is the number of turns that it began.
struct Calls {
  Op op = Op::kUse;
  uint8_t detail = 0;
  uint16_t device = 0;
  uint32_t stack = 0;
  // For kGap, the thread's last stack before the gap. For a kSample that has no stack, the last
  // stack seen on the device.
  uint32_t previous = 0;
  uint64_t count = 0;
  uint64_t amount = 0;
  uint64_t duration_us = 0;
  uint64_t long_count = 0;  // Those over kLongCallUs.
  uint64_t long_duration_us = 0;
  Moment first;
  Moment last;
  uint32_t last_thread = 0;
  uint64_t rounds = 0;  // Runs of calls during which the call count stood still.
  uint64_t turns = 0;   // The steps and passes that had any.

  static auto fields(auto& s) {
    return std::tie(s.op, s.detail, s.device, s.stack, s.previous, s.count, s.amount, s.duration_us,
                    s.long_count, s.long_duration_us, s.first, s.last, s.last_thread, s.rounds,
                    kRetired, kRetired, s.turns);
  }
};

struct Holding {
  uint32_t totals = 0;  // An index into State::stacks.
  Amount amount;

  static auto fields(auto& s) { return std::tie(s.totals, s.amount); }
};

// A partly used block of the cache, which cannot go back to CUDA.
struct PartlyUsedSegment {
  uint64_t bytes = 0;
  uint64_t free_bytes = 0;
  Holding largest;  // The largest live block inside it.

  static auto fields(auto& s) { return std::tie(s.bytes, s.free_bytes, s.largest); }
};

// Live blocks that are alike in all of this, and are all from this step, the one before or earlier
// ones, and likewise for the pass.
struct BlockGroup {
  uint32_t totals = 0;
  uint16_t flags = 0;
  uint16_t shape = 0;
  uint32_t layer = 0;
  Amount amount;
  Moment birth;  // Of the oldest.

  static auto fields(auto& s) {
    return std::tie(s.totals, s.flags, s.shape, s.layer, s.amount, s.birth);
  }
};

// The device as a request failed.
struct OomSnapshot {
  uint64_t time_ns = 0;
  std::vector<Holding> holdings;  // The largest, of every Memory kind.
  // Absent when the cache's blocks have no addresses, as with expandable segments.
  std::optional<uint64_t> largest_free_block;
  std::vector<PartlyUsedSegment> segments;  // Those with the most free bytes.
  // The largest, and none of the cache's. Only the latest few snapshots keep them.
  std::vector<BlockGroup> groups;

  static auto fields(auto& s) {
    return std::tie(s.time_ns, s.holdings, s.largest_free_block, s.segments, s.groups);
  }
};

// The kFail events of one Memory kind from one stack on one device. Details are of the latest.
struct Failures {
  uint32_t stack = 0;
  uint16_t device = 0;
  Memory memory = Memory::kTensor;
  uint64_t count = 0;
  // The thread's next allocation of that kind was the same request, and succeeded.
  uint64_t recovered = 0;
  bool last_recovered = false;
  bool awaiting_retry = false;
  Moment first;
  Moment last;
  uint32_t thread = 0;
  uint64_t request = 0;
  uint64_t record = 0;  // The id of the latest pb::Failure.
  Balance balance;
  OomSnapshot snapshot;  // Of an earlier failure, when failures come too fast to describe each.
  Request details;

  static auto fields(auto& s) {
    return std::tie(s.stack, s.device, s.memory, s.count, s.recovered, s.last_recovered,
                    s.awaiting_retry, s.first, s.last, s.thread, s.request, s.record, s.balance,
                    s.snapshot, s.details);
  }
};

struct Thread {
  uint32_t id = 0;
  uint32_t stack = 0;
  uint64_t time_ns = 0;
  uint32_t stack_before_pause = 0;
  uint64_t pause_end_ns = 0;

  static auto fields(auto& s) {
    return std::tie(s.id, s.stack, s.time_ns, s.stack_before_pause, s.pause_end_ns);
  }
};

struct Block {
  uint32_t totals = 0;  // An index into State::stacks.
  uint32_t number = 0;  // Among its stack's allocations, from 1.
  uint64_t address = 0;
  uint64_t bytes = 0;
  Moment birth;
  uint16_t flags = 0;
  uint16_t shape = 0;
  uint32_t layer_totals = 0;  // One more than an index into State::layers, or 0.

  static auto fields(auto& s) {
    return std::tie(s.totals, s.address, s.bytes, s.birth.time_ns, s.birth.call_count, s.birth.step,
                    s.birth.pass, s.birth.model_calls, s.number, s.flags, s.shape, s.layer_totals);
  }
};

struct FreedBlock {
  Block block;
  uint64_t time_ns = 0;
  uint64_t call_count = 0;
  uint32_t freeing_stack = 0;
  uint32_t usual_life = 0;  // Of its stack's blocks, before this release.
  bool by_collector = false;
  bool after_shutdown = false;
  uint32_t step = 0;

  static auto fields(auto& s) {
    return std::tie(s.block, s.time_ns, s.call_count, s.freeing_stack, s.usual_life, s.by_collector,
                    s.after_shutdown, s.step);
  }
};

// A run of frees with no allocation between them, as when a list or a function's locals go.
struct Release {
  std::vector<FreedBlock> blocks;
  uint64_t weight = 0;  // The sum of their KiB, each times the calls that it lived.

  static auto fields(auto& s) { return std::tie(s.blocks, s.weight); }
};

// A line that calls backward(), or a model, that has been reached in the current turn.
struct Marker {
  uint64_t key = 0;
  uint32_t times = 0;
  uint32_t markers_then = 0;  // How many the turn had when this one was last reached.

  static auto fields(auto& s) { return std::tie(s.key, s.times, s.markers_then); }
};

struct Turn {
  uint32_t number = 0;
  uint64_t time_ns = 0;

  static auto fields(auto& s) { return std::tie(s.number, s.time_ns); }
};

// Counts steps, or passes.
struct Turns {
  std::vector<Marker> markers;   // The first leads the turn.
  std::vector<Turn> beginnings;  // Of the first turn, and of every 2^shift-th.
  uint32_t shift = 0;

  static auto fields(auto& s) { return std::tie(s.markers, s.beginnings, s.shift); }
};

// A model that was called from outside every other.
struct Model {
  uint64_t address = 0;
  Moment first;
  Moment last;

  static auto fields(auto& s) { return std::tie(s.address, s.first, s.last); }
};

// A GPU's live bytes during a scope. It has none where both would be 0.
struct ScopeLevel {
  uint16_t device = 0;
  uint64_t start = 0;
  uint64_t most = 0;  // Up to the latest mark of any scope. See scopes.h.

  static auto fields(auto& s) { return std::tie(s.device, s.start, s.most); }
};

// A part of its work that the job has entered, and not yet left.
struct OpenScope {
  uint64_t number = 0;  // Among all that were entered, from 1.
  uint32_t name = 0;    // A string's id.
  uint32_t thread = 0;
  std::vector<ScopeLevel> levels;

  static auto fields(auto& s) { return std::tie(s.number, s.name, s.thread, s.levels); }
};

struct State {
  uint64_t events = 0;
  Moment now;  // The counts stop at shutdown.
  std::optional<uint64_t> shutdown_ns;
  uint64_t allocations = 0;
  uint64_t frees = 0;
  Moment last_allocation;         // Before shutdown.
  uint64_t unmatched_frees = 0;   // Of blocks whose allocation was never seen.
  uint64_t untracked_blocks = 0;  // Live blocks past kMaxBlocks: their frees credit no stack.
  uint64_t snapshot_cost = 0;
  std::vector<Device> devices = std::vector<Device>(kHost + 1);  // By ordinal, then the host.
  std::vector<StackTotals> stacks;
  std::vector<Calls> calls;
  std::vector<Failures> failures;
  // By id modulo kThreadSlots: DataParallel starts new threads at every step.
  std::vector<Thread> threads = std::vector<Thread>(kThreadSlots);
  Turns steps;
  Turns passes;
  bool job_marks_steps = false;
  uint64_t finished_steps = 0;  // Calls of backward() that returned, and steps that the job marked.
  std::vector<Model> models;
  Release last_release;      // Since the last allocation before shutdown.
  Release heaviest_release;  // Of the earlier ones.
  std::vector<LayerTotals> layers;
  // A model has been called with gradients on since the last backward() began.
  bool awaits_backward = false;
  std::vector<OpenScope> open_scopes;  // Oldest first.
  uint64_t scopes_entered = 0;
  uint64_t scopes_too_deep = 0;  // Open ones past kMaxOpenScopes.

  uint32_t scope() const { return open_scopes.empty() ? 0 : open_scopes.back().name; }
  Request request_of(const Event& event) const {
    return {event.stack, event.flags, event.shape, event.layer, awaits_backward, scope()};
  }

  static auto fields(auto& s) {
    return std::tie(s.events, s.now, s.shutdown_ns, s.allocations, s.frees, s.last_allocation,
                    s.unmatched_frees, s.untracked_blocks, s.snapshot_cost, s.devices, s.stacks,
                    s.calls, s.failures, s.threads, s.steps, s.passes, s.job_marks_steps,
                    s.finished_steps, s.models, s.last_release, s.heaviest_release, s.layers,
                    s.awaits_backward, s.open_scopes, s.scopes_entered, s.scopes_too_deep);
  }
};

}  // namespace vramtrace::ledger
