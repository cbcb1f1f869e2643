// A hash table with open addressing. The recorder cannot link abseil, and std::unordered_map
// allocates for every tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace vramtrace::ledger {

// `Entry` has `uint64_t key` and `uint32_t group`, which together name it. Group 0 is a free slot.
template <typename Entry>
class FlatMap {
 public:
  size_t size() const { return size_; }

  Entry* find(uint64_t key, uint32_t group) {
    Entry& slot = slots_[place_of(key, group)];
    return slot.group == 0 ? nullptr : &slot;
  }

  // The entry must be absent.
  void insert(const Entry& entry) { claim(entry.key, entry.group) = entry; }

  // Likewise, for a caller that sets every field in place. That spares a copy, which stalls.
  Entry& claim(uint64_t key, uint32_t group) {
    // A small table is kept sparse, since its time goes to mispredicted probes and not to memory.
    constexpr size_t kSmall = 2048;
    if (++size_ > slots_.size() / 4 * (slots_.size() < kSmall ? 1 : 3)) grow();
    Entry& slot = slots_[place_of(key, group)];
    slot.key = key;
    slot.group = group;
    return slot;
  }

  // Closes the hole with later entries, so that a long run leaves no tombstones behind.
  void erase(Entry* entry) {
    size_t hole = entry - slots_.data();
    for (size_t at = next(hole); slots_[at].group != 0; at = next(at)) {
      const size_t home = home_of(slots_[at].key, slots_[at].group);
      if (((at - home) & mask()) >= ((at - hole) & mask())) {
        slots_[hole] = slots_[at];
        hole = at;
      }
    }
    slots_[hole].group = 0;
    --size_;
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const Entry& slot : slots_) {
      if (slot.group != 0) visit(slot);
    }
  }

 private:
  size_t mask() const { return slots_.size() - 1; }
  size_t next(size_t place) const { return (place + 1) & mask(); }

  size_t home_of(uint64_t key, uint32_t group) const {
    uint64_t hash = (key ^ seed_) * 0x9E3779B97F4A7C15U + group;
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93U;
    return (hash >> 32) & mask();
  }

  size_t place_of(uint64_t key, uint32_t group) const {
    size_t at = home_of(key, group);
    while (slots_[at].group != 0 && (slots_[at].key != key || slots_[at].group != group)) {
      at = next(at);
    }
    return at;
  }

  void grow() {
    for (const Entry& entry : std::exchange(slots_, std::vector<Entry>(slots_.size() * 2))) {
      if (entry.group != 0) slots_[place_of(entry.key, entry.group)] = entry;
    }
  }

  std::vector<Entry> slots_ = std::vector<Entry>(16);
  size_t size_ = 0;
  // Address-space randomisation keeps a crafted trace from putting every key in one place.
  uint64_t seed_ = reinterpret_cast<uintptr_t>(slots_.data());
};

}  // namespace vramtrace::ledger
