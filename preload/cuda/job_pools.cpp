#include "preload/cuda/job_pools.h"

#include <array>
#include <map>
#include <utility>

#include "preload/cuda/contexts.h"
#include "preload/writer/records.h"
#include "preload/writer/trace.h"
#include "proto/format.h"
#include "proto/numbers.h"

namespace vramtrace::preload::cuda {

namespace {

using Extents = std::map<uint64_t, Extent>;

struct JobPools {
  Extents reserves;  // Those with an address.
  Extents blocks;
  // By GPU. Virtual memory has no address of its own, so for that only the totals can be compared.
  std::array<uint64_t, format::kMaxDevices> reserved = {};
  std::array<uint64_t, format::kMaxDevices> reserved_without_address = {};
  std::array<uint64_t, format::kMaxDevices> used = {};
  bool is_announced = false;
};

JobPools& job_pools(const AccountLock& /*lock*/) {
  static auto& pools = *new JobPools;
  return pools;
}

bool has_address(const Extent& extent) { return (extent.address & kSyntheticAddress) == 0; }

bool lies_in_a_reserve(const JobPools& pools, const Extent& block) {
  if (block.bytes > less_or_zero(pools.reserved[block.device], pools.used[block.device]))
    return false;
  if (pools.reserved_without_address[block.device] > 0) return true;
  auto after = pools.reserves.upper_bound(block.address);
  if (after == pools.reserves.begin()) return false;
  const Extent& reserve = (--after)->second;
  return reserve.device == block.device && block.address - reserve.address < reserve.bytes;
}

Extents::iterator drop_block(const AccountLock& lock, Extents::iterator block, StackId stack) {
  JobPools& pools = job_pools(lock);
  pools.used[block->second.device] -= block->second.bytes;
  write_free(lock, block->second, {stack});
  return pools.blocks.erase(block);
}

}  // namespace

void grow_job_pool(const AccountLock& lock, const Extent& reserve) {
  JobPools& pools = job_pools(lock);
  if (!std::exchange(pools.is_announced, true))
    trace::write_record(record::encode(record::Fact{kJobPoolFact, "yes"}));
  pools.reserved[reserve.device] += reserve.bytes;
  if (has_address(reserve)) {
    pools.reserves[reserve.address] = reserve;
  } else {
    pools.reserved_without_address[reserve.device] += reserve.bytes;
  }
}

void shrink_job_pool(const AccountLock& lock, const Extent& reserve) {
  JobPools& pools = job_pools(lock);
  const int device = reserve.device;
  pools.reserved[device] -= reserve.bytes;
  if (pools.reserves.erase(reserve.address) == 0) {
    pools.reserved_without_address[device] -= reserve.bytes;
    if (pools.reserved[device] > 0) return;
    for (auto block = pools.blocks.begin(); block != pools.blocks.end();)
      block = block->second.device == device ? drop_block(lock, block, 0) : std::next(block);
    return;
  }
  auto block = pools.blocks.lower_bound(reserve.address);
  while (block != pools.blocks.end() && block->first - reserve.address < reserve.bytes)
    block = drop_block(lock, block, 0);
}

void add_job_pool_block(const AccountLock& lock, const Extent& block, StackId stack) {
  JobPools& pools = job_pools(lock);
  remove_job_pool_block(lock, block.address, 0);
  if (!is_device(block.device) || !lies_in_a_reserve(pools, block)) {
    return trace::note(
        "some blocks given to vramtrace_pool_alloc are left out: they do not fit in what their GPU "
        "gave between vramtrace_pool_grow_begin and vramtrace_pool_grow_end");
  }
  pools.blocks[block.address] = block;
  pools.used[block.device] += block.bytes;
  write_alloc(lock, block, {stack});
}

void remove_job_pool_block(const AccountLock& lock, uint64_t address, StackId stack) {
  Extents& blocks = job_pools(lock).blocks;
  if (const auto block = blocks.find(address); block != blocks.end())
    drop_block(lock, block, stack);
}

}  // namespace vramtrace::preload::cuda
