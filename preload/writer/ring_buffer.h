// The writing side of the ring (proto/ring.h): any number of threads put, and one takes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "proto/event.h"
#include "proto/ring.h"

namespace vramtrace::preload {

class RingBuffer {
 public:
  struct Batch {
    std::vector<Event> events;
    std::string records;  // An unfinished pb::Records.
    uint64_t end_slot = 0;
  };

  // `slots` is a power of two. Throws std::runtime_error when the file cannot be written. Where it
  // cannot be mapped safely the ring lives in memory alone, and fallback_reason() says why.
  void create(const std::string& path, uint32_t slots);
  const std::string& fallback_reason() const { return fallback_reason_; }
  uint64_t file_bytes() const { return fallback_reason_.empty() ? mapping_bytes() : 0; }

  // Both return false when the ring stayed full for so long that the entry was given up.
  [[gnu::always_inline]] bool put(const Event& event) {
    const uint64_t number = head_.fetch_add(1, std::memory_order_relaxed);
    if (!is_free(number) && !wait_for_room(number)) return false;
    // Copying it whole would read narrow stores with wide loads, which stalls.
    const ring::Words words = {
        event.time_ns,
        event.address,
        event.amount,
        event.duration_us | uint64_t{event.stack} << 32,
        event.thread | uint64_t{detail_of(event.op)} << 32 | uint64_t{event.detail} << 40 |
            uint64_t{event.device} << 48,
        event.flags | uint64_t{event.shape} << 16 | uint64_t{event.layer} << 32};
    __builtin_prefetch(&slot_at(number + 4), 1);
    commit(number, ring::Content::kEvent, words);
    return true;
  }
  bool put(std::string_view record);
  // For the reader, once it has given up: a short record that fits even when the ring is full.
  void put_in_reserve(std::string_view record);

  // Copies the complete entries that follow the last release, up to the first incomplete one.
  void take(Batch& batch);
  // Lets the slots before `end_slot` be used again.
  void release(uint64_t end_slot) { tail_.store(end_slot, std::memory_order_release); }
  uint64_t head() const { return head_.load(); }

  // Returns when another half of the ring has filled, at wake_reader(), or after `nanoseconds`.
  void sleep(uint64_t nanoseconds);
  void wake_reader();
  // No later entry finds room. Returns the head.
  uint64_t seal() { return head_.fetch_add(uint64_t{1} << 48); }
  // Makes writers give up rather than wait for room.
  void abandon() { abandoned_ = true; }
  // In a forked child, so that it neither writes to the parent's file nor keeps it open.
  void detach_from_file();

 private:
  static constexpr uint64_t kReservedSlots = 32;

  size_t mapping_bytes() const { return sizeof(ring::Header) + (mask_ + 1) * sizeof(ring::Slot); }
  void* map_file(const std::string& path);
  ring::Slot& slot_at(uint64_t number) const { return slots_[number & mask_]; }
  bool is_free(uint64_t number) const {
    return number - tail_.load(std::memory_order_acquire) <= mask_ - kReservedSlots;
  }
  bool wait_for_room(uint64_t number);
  [[gnu::always_inline]] void commit(uint64_t number, ring::Content content,
                                     const ring::Words& words) {
    ring::Slot& slot = slot_at(number);
    const uint64_t stamp = ring::stamp(number, content);
    std::atomic_ref(slot.stamp).store(0, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_release);
#pragma GCC unroll 7
    for (size_t at = 0; at < words.size(); ++at) {
      std::memcpy(&slot.payload[8 * at], &words[at],
                  std::min<size_t>(8, ring::kPayloadBytes - 8 * at));
    }
    slot.checksum = ring::checksum(stamp, words);
    std::atomic_ref(slot.stamp).store(stamp, std::memory_order_release);
    if (((number + 1) & mask_ >> 1) == 0) wake_reader();
  }
  void write_record(uint64_t first, std::string_view record);
  bool holds(uint64_t number, ring::Content content) const;
  size_t take_record(uint64_t number, std::string& block);

  alignas(64) std::atomic<uint64_t> head_ = 0;
  alignas(64) std::atomic<uint64_t> tail_ = 0;
  ring::Slot* slots_ = nullptr;
  uint64_t mask_ = 0;
  std::atomic<uint32_t> wakes_ = 0;
  uint32_t wakes_seen_ = 0;
  std::atomic<bool> abandoned_ = false;
  std::string fallback_reason_;
};

}  // namespace vramtrace::preload
