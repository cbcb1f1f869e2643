#include "preload/writer/ring_buffer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "preload/base/files.h"
#include "preload/base/thread_state.h"
#include "preload/base/waiting.h"
#include "preload/writer/records.h"

namespace vramtrace::preload {

namespace {

constexpr uint64_t kPatience = 10 * kSecond;

// These need new space for every change to a page, so a full disk would kill the job with SIGBUS.
bool copies_on_write(const std::string& directory) {
  constexpr uint32_t kBtrfs = 0x9123683E;
  constexpr uint32_t kZfs = 0x2FC12FC1;
  constexpr uint32_t kBcachefs = 0xCA451A4E;
  struct statfs status = {};
  if (statfs(directory.c_str(), &status) != 0) return false;
  const auto type = static_cast<uint32_t>(status.f_type);
  return type == kBtrfs || type == kZfs || type == kBcachefs;
}

void* map_memory(void* address, size_t bytes, int flags) {
  return mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

}  // namespace

void RingBuffer::create(const std::string& path, uint32_t slots) {
  mask_ = slots - 1;
  void* memory = map_file(path);
  if (memory == MAP_FAILED) memory = map_memory(nullptr, mapping_bytes(), 0);
  if (memory == MAP_FAILED) throw_file_error("map", path);
  slots_ = reinterpret_cast<ring::Slot*>(static_cast<ring::Header*>(memory) + 1);
  // Takes the page faults here rather than in the job's threads.
  std::fill_n(slots_, slots, ring::kUnusedSlot);
}

void* RingBuffer::map_file(const std::string& path) {
  if (copies_on_write(path.substr(0, path.rfind('/')))) {
    fallback_reason_ = "the file system copies on write";
    return MAP_FAILED;
  }
  // Real bytes, not a hole: the space must be there before the first store.
  const ring::Header header = {.slots = static_cast<uint32_t>(mask_ + 1), .marks_unused = 1};
  std::string content(reinterpret_cast<const char*>(&header), sizeof header);
  content.reserve(mapping_bytes());
  while (content.size() < mapping_bytes())
    content.append(reinterpret_cast<const char*>(&ring::kUnusedSlot), sizeof(ring::Slot));
  try {
    append_to_file(path, content);
  } catch (const std::exception&) {
    unlink(path.c_str());
    throw;
  }
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) throw_file_error("open", path);
  void* memory = mmap(nullptr, mapping_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const int error = errno;
  close(file);
  if (memory == MAP_FAILED) {
    unlink(path.c_str());
    fallback_reason_ = std::strerror(error);
  }
  return memory;
}

bool RingBuffer::put(std::string_view record) {
  const size_t count = ring::slots_for_record(record.size());
  const uint64_t first = head_.fetch_add(count, std::memory_order_relaxed);
  if (!is_free(first + count - 1) && !wait_for_room(first + count - 1)) return false;
  write_record(first, record);
  return true;
}

void RingBuffer::put_in_reserve(std::string_view record) {
  if (slots_ == nullptr || ring::slots_for_record(record.size()) > kReservedSlots) return;
  write_record(tail_ + mask_ + 1 - kReservedSlots, record);
}

void RingBuffer::write_record(uint64_t first, std::string_view record) {
  const size_t count = ring::slots_for_record(record.size());
  const auto size = static_cast<uint32_t>(record.size());
  for (size_t part = 0; part < count; ++part) {
    std::array<char, ring::kPayloadBytes> payload = {};
    const size_t offset = part == 0 ? sizeof size : 0;
    std::memcpy(payload.data(), &size, offset);
    record.remove_prefix(record.copy(payload.data() + offset, payload.size() - offset));
    commit(first + part, part == 0 ? ring::Content::kRecordStart : ring::Content::kRecordRest,
           ring::words_of(payload));
  }
}

bool RingBuffer::wait_for_room(uint64_t number) {
  wake_reader();
  while (!is_free(number)) {
    const uint64_t stuck_at = tail_.load();
    const auto moved = [&] { return abandoned_ || tail_.load() != stuck_at || is_free(number); };
    if (!wait_until(kPatience, moved) || abandoned_) return false;
  }
  return true;
}

bool RingBuffer::holds(uint64_t number, ring::Content content) const {
  return std::atomic_ref(slot_at(number).stamp).load(std::memory_order_acquire) ==
         ring::stamp(number, content);
}

void RingBuffer::take(Batch& batch) {
  batch.events.clear();
  batch.records.clear();
  uint64_t number = tail_.load(std::memory_order_relaxed);
  for (size_t taken = 1; taken != 0; number += taken) {
    if (holds(number, ring::Content::kEvent)) {
      std::memcpy(&batch.events.emplace_back(), slot_at(number).payload.data(), sizeof(Event));
      taken = 1;
    } else {
      taken = take_record(number, batch.records);
    }
  }
  batch.end_slot = number;
}

size_t RingBuffer::take_record(uint64_t number, std::string& block) {
  if (!holds(number, ring::Content::kRecordStart)) return 0;
  uint32_t size = 0;
  std::memcpy(&size, slot_at(number).payload.data(), sizeof size);
  const size_t count = ring::slots_for_record(size);
  if (count > 1 && !holds(number + count - 1, ring::Content::kRecordRest)) return 0;
  std::string bytes;
  for (size_t part = 0; part < count; ++part) {
    bytes.append(slot_at(number + part).payload.data(), ring::kPayloadBytes);
  }
  record::add_to_block(block, std::string_view(bytes).substr(sizeof size, size));
  return count;
}

void RingBuffer::sleep(uint64_t nanoseconds) {
  sleep_on(wakes_, wakes_seen_, nanoseconds);
  wakes_seen_ = wakes_.load();
}

void RingBuffer::wake_reader() {
  const ScopedValue keep_errno(errno, errno);
  wake(wakes_);
}

void RingBuffer::detach_from_file() {
  abandon();
  if (slots_ == nullptr) return;
  map_memory(reinterpret_cast<ring::Header*>(slots_) - 1, mapping_bytes(), MAP_FIXED);
}

}  // namespace vramtrace::preload
