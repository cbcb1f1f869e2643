// The layout of the ring: the mapped file that holds what has not reached a segment yet.
//
// All threads share it. An entry takes its place with one atomic addition, so its slot number is
// also its sequence number, and is complete once its stamp is stored. Whatever ends the process,
// the stamped slots are in the page cache.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/event.h"
#include "proto/format.h"

namespace vramtrace::ring {

enum class Content : uint8_t {
  kEvent = 1,
  kRecordStart = 2,  // The size of a pb::Record as 4 bytes, then its first bytes.
  kRecordRest = 3,
};

inline constexpr size_t kPayloadBytes = 52;

// A writer clears the stamp before it changes the rest, so every stamped slot is whole.
struct Slot {
  uint64_t stamp;
  std::array<char, kPayloadBytes> payload;
  uint32_t checksum;
};

// The file is this header and then `slots` slots. Slot number n lies at n % slots.
struct alignas(64) Header {
  std::array<char, 8> magic = {'V', 'R', 'A', 'M', 'R', 'N', 'G', '\n'};
  uint32_t version = format::kVersion;
  uint32_t slots = 0;
  uint32_t marks_unused = 0;  // Slots begin as kUnusedSlot, so one that is all zeros is damaged.
};

inline constexpr Slot kUnusedSlot = {.checksum = UINT32_MAX};

static_assert(sizeof(Slot) == 64 && sizeof(Header) == 64 && sizeof(Event) == 48);

inline constexpr uint32_t kMaxSlots = 1U << 20;

constexpr uint64_t stamp(uint64_t number, Content content) {
  return number << 8 | static_cast<uint8_t>(content);
}

// A payload, with zeros after it.
using Words = std::array<uint64_t, 7>;

inline Words words_of(const std::array<char, kPayloadBytes>& payload) {
  Words words = {};
  std::memcpy(words.data(), payload.data(), payload.size());
  return words;
}

// It runs in every hook, so it is a few multiplications that do not wait for each other.
inline uint32_t checksum(uint64_t stamp, const Words& words) {
  constexpr uint64_t kFactor = 0x9E3779B97F4A7C15U;
  uint64_t sum = stamp;
#pragma GCC unroll 7
  for (size_t at = 0; at < words.size(); ++at) sum += words[at] * (16 * at + 3);
  sum *= kFactor;
  return static_cast<uint32_t>(sum ^ sum >> 32);
}

inline uint32_t checksum(uint64_t stamp, const std::array<char, kPayloadBytes>& payload) {
  return checksum(stamp, words_of(payload));
}

constexpr size_t slots_for_record(size_t bytes, size_t payload_bytes = kPayloadBytes) {
  return (sizeof(uint32_t) + bytes + payload_bytes - 1) / payload_bytes;
}

struct Visitor {
  std::function<void(uint64_t number, const Event& event)> event;
  std::function<void(uint64_t number, std::string_view record)> record;
};

// What a ring says beside its entries.
struct Survey {
  uint32_t version = 0;
  uint32_t slots = 0;
  size_t damaged = 0;  // Slots that fail their checksum, and are left out.
  bool is_cut_short = false;
  std::vector<uint64_t> numbers;  // Of the others, ascending.
};

// Passes on every complete entry of a ring file, in order. The caller skips those before the
// `end_slot` of the last block that it read, and keeps the events' times from decreasing.
// Take the copy of a live process's ring before reading its other files, or entries that move from
// one to the other in between are missed. Throws std::runtime_error when `file` is no ring.
Survey read(std::string_view file, const Visitor& visitor);

// The same entries in fewer slots, unless the ring is half full or damaged. Throws likewise.
std::optional<std::string> shrunk(std::string_view file);

struct Snapshot {
  std::string bytes;
  bool was_changing = false;
};

// Copies a ring file whose process may be writing to it. Slots that change meanwhile come back
// empty. Throws std::runtime_error when the file cannot be read.
Snapshot snapshot(const std::string& path);

}  // namespace vramtrace::ring
