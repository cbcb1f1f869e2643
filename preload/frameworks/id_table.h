// Gives ids to things that are known by a hash, with no lock for one that was seen lately.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "preload/base/fork_gate.h"
#include "proto/format.h"

namespace vramtrace::preload::frameworks {

class IdTable {
 public:
  // `define` is given a new id before any other thread is. 0 when there are `most` ids already.
  uint32_t id_of(uint64_t hash, uint32_t most, const auto& define) {
    const uint64_t id = slot_of(hash).load(std::memory_order_acquire) ^ tag_of(hash);
    return id <= format::kMaxId ? id : look_up(hash, most, define);
  }

  uint32_t count() const { return count_; }

 private:
  std::atomic<uint64_t>& slot_of(uint64_t hash) { return recent_[hash % recent_.size()]; }
  static uint64_t tag_of(uint64_t hash) { return hash & ~uint64_t{format::kMaxId}; }

  [[gnu::noinline]] uint32_t look_up(uint64_t hash, uint32_t most, const auto& define) {
    const NoFork no_fork;
    const std::lock_guard lock(mutex_);
    if (ids_ == nullptr) ids_ = new std::unordered_map<uint64_t, uint32_t>;
    auto known = ids_->find(hash);
    if (known == ids_->end()) {
      if (count_ >= most) return 0;
      known = ids_->emplace(hash, ++count_).first;
      define(known->second);
    }
    slot_of(hash).store(tag_of(hash) | known->second, std::memory_order_release);
    return known->second;
  }

  std::array<std::atomic<uint64_t>, 1 << 14> recent_ = {};
  std::atomic<uint32_t> count_ = 0;
  std::mutex mutex_;
  std::unordered_map<uint64_t, uint32_t>* ids_ = nullptr;  // Threads outlive destructors.
};

}  // namespace vramtrace::preload::frameworks
