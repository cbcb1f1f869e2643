// This process's trace, as the rest of the recorder sees it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "preload/base/clock.h"
#include "preload/base/thread_state.h"
#include "preload/writer/ring_buffer.h"
#include "proto/event.h"

namespace vramtrace {
class Ledger;
}

namespace vramtrace::preload::trace {

enum class State : uint8_t {
  kUnopened,  // The process has not touched CUDA: no thread, no file.
  kOpening,   // Records are accepted.
  kOpen,
  kStopped,  // For good. Hooks only forward.
};

inline constinit std::atomic<State> state = State::kUnopened;

inline bool is_open() { return state.load(std::memory_order_acquire) == State::kOpen; }
inline bool is_stopped() { return state.load(std::memory_order_relaxed) == State::kStopped; }

// Creates the files and the writer thread, once, and calls `prologue` before any other thread can
// write. Returns whether the trace is open.
bool open(void (*prologue)());

// For write(), which is inline so that an event goes from registers to its slot.
inline constinit RingBuffer* ring_of_writer = nullptr;
void stop_for_stall();

// Adds the thread, and the time unless it is set.
[[gnu::always_inline]] inline void write(Event event) {
  if (!is_open()) return;
  if (event.time_ns == 0) event.time_ns = now();
  event.thread = thread_id();
  if (!ring_of_writer->put(event)) stop_for_stall();
}
void write_record(std::string_view record);
// A line for the report's warnings. Each text is written once.
void note(std::string_view text);
// The same, and printed too.
void warn(std::string_view text);

// These three need an open trace.
const std::string& folder();
// For a record that a reader on another host is waiting for.
void flush_soon();
// Lends the writer's ledger to `read`, which must not write to the trace. A fresh one has every
// event so far. Returns false when the writer took longer than `patience`.
bool read_ledger(bool is_fresh, uint64_t patience, const std::function<void(const Ledger&)>& read);

// The percentage of their share of the size cap that the records have taken.
uint64_t records_fullness();
inline bool records_have_room() { return records_fullness() < 100; }

// Stops recording for good, and says why, once.
void stop(std::string_view cause);
// The writer thread has no standard error, so another must call this now and then.
void print_pending_warning();

// At exit(): moves everything into the segments and removes the ring.
void finish(int status);
// False after vfork, where the parent's memory is in view.
bool belongs_to_this_process();
// The same at _exit(), and safe in a signal handler.
void finish_at_once(int status);
// In a forked child, which starts with no trace.
void forget_parent();

}  // namespace vramtrace::preload::trace
