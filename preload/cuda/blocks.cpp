#include "preload/cuda/blocks.h"

#include <vector>

#include "preload/base/sharded_map.h"
#include "preload/cuda/array_tiles.h"

namespace vramtrace::preload::cuda {

namespace {

constexpr uint32_t kOnlyGroup = 1;

struct Entry {
  uint64_t key = 0;
  uint32_t group = 0;
  Block block;
  uint64_t serial = 0;
};

constinit uint64_t serials = 0;

using Entries = ShardedMap<Entry, 8>;

Entries& live(const AccountLock& /*lock*/) {
  static auto& entries = *new Entries;
  return entries;
}

void retire(const AccountLock& lock, Entry* entry, const Call& call) {
  const Block block = entry->block;
  live(lock).erase(entry);
  if (block.extent.bytes == 0) return remove_tiled_array(lock, block.extent.address, call);
  write_free(lock, block.extent, call);
  if (block.pool != 0) return_to_pool(lock, block.pool, block.extent.bytes, call.stack);
}

}  // namespace

void add_block(const AccountLock& lock, const Block& block, const Call& call) {
  remove_stale_block(lock, block.extent.address);
  live(lock).insert({block.extent.address, kOnlyGroup, block, ++serials});
  if (block.extent.bytes != 0) write_alloc(lock, block.extent, call);
}

uint64_t identify_block(uint64_t address) {
  const AccountLock lock;
  const Entry* entry = live(lock).find(address, kOnlyGroup);
  return entry != nullptr ? entry->serial : 0;
}

void remove_block(uint64_t address, uint64_t serial, const Call& call) {
  const AccountLock lock;
  Entry* entry = live(lock).find(address, kOnlyGroup);
  if (entry != nullptr && entry->serial == serial) retire(lock, entry, call);
}

void remove_stale_block(const AccountLock& lock, uint64_t address) {
  if (Entry* stale = live(lock).find(address, kOnlyGroup)) retire(lock, stale, {});
}

void remove_blocks_of_context(const AccountLock& lock, uint32_t context) {
  std::vector<uint64_t> addresses;
  live(lock).for_each([&](const Entry& entry) {
    if (entry.block.context == context) addresses.push_back(entry.key);
  });
  for (const uint64_t address : addresses) remove_stale_block(lock, address);
}

}  // namespace vramtrace::preload::cuda
