// The layout of the ring: the mapped file that holds what has not reached a segment yet.
//
// All threads share it. An entry takes its place with one atomic addition, so its slot number is
// also its sequence number, and is complete once its stamp is stored. Whatever ends the process,
// the stamped slots are in the page cache.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "proto/event.h"
#include "proto/format.h"

namespace vramtrace::ring {

enum class Content : uint8_t {
  kEvent = 1,
  kRecordStart = 2,  // The size of a pb::Record as 4 bytes, then its first bytes.
  kRecordRest = 3,
};

inline constexpr size_t kPayloadBytes = 56;

struct Slot {
  uint64_t stamp;
  std::array<char, kPayloadBytes> payload;
};

// The file is this header and then `slots` slots. Slot number n lies at n % slots.
struct alignas(64) Header {
  std::array<char, 8> magic = {'V', 'R', 'A', 'M', 'R', 'N', 'G', '\n'};
  uint32_t version = format::kVersion;
  uint32_t slots = 0;
};

static_assert(sizeof(Slot) == 64 && sizeof(Header) == 64 && sizeof(Event) == 40);

inline constexpr uint32_t kMaxSlots = 1U << 20;

constexpr uint64_t stamp(uint64_t number, Content content) {
  return number << 8 | static_cast<uint8_t>(content);
}

constexpr size_t slots_for_record(size_t bytes) {
  return (sizeof(uint32_t) + bytes + kPayloadBytes - 1) / kPayloadBytes;
}

struct Visitor {
  std::function<void(uint64_t number, const Event& event)> event;
  std::function<void(uint64_t number, std::string_view record)> record;
};

// Passes on every complete entry of a ring file, in order. The caller skips those before the
// `end_slot` of the last block that it read, and keeps the events' times from decreasing.
// Take the copy of a live process's ring before reading its other files, or entries that move from
// one to the other in between are missed. Throws std::runtime_error when `file` is no ring.
void read(std::string_view file, const Visitor& visitor);

// For a file that read() has accepted.
bool is_cut_short(std::string_view file);

// Copies a ring file whose process may be writing to it. Slots that change meanwhile come back
// empty. Throws std::runtime_error when the file cannot be read.
std::string snapshot(const std::string& path);

}  // namespace vramtrace::ring
