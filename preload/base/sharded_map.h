// A FlatMap for the job's own threads. It grows a small part at a time, since moving a million
// entries at once would stop the job for a tenth of a second.
#pragma once

#include <array>
#include <cstdint>

#include "proto/ledger/flat_map.h"

namespace vramtrace::preload {

template <typename Entry, int kShardBits>
class ShardedMap {
 public:
  Entry* find(uint64_t key, uint32_t group) { return shard_of(key).find(key, group); }
  void insert(const Entry& entry) { shard_of(entry.key).insert(entry); }
  void erase(Entry* entry) { shard_of(entry->key).erase(entry); }
  void for_each(const auto& visit) const {
    for (const auto& shard : shards_) shard.for_each(visit);
  }

 private:
  ledger::FlatMap<Entry>& shard_of(uint64_t key) {
    return shards_[key * 0xD1B54A32D192ED03 >> (64 - kShardBits)];
  }

  std::array<ledger::FlatMap<Entry>, 1 << kShardBits> shards_;
};

}  // namespace vramtrace::preload
