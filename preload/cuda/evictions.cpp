#include "preload/cuda/evictions.h"

#include <iterator>
#include <map>

#include "preload/cuda/virtual_memory.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::cuda {

namespace {

// From the start of each range to its end. A range stays until its addresses are freed, since it
// may be mapped again in pieces.
std::map<uint64_t, uint64_t>& evicted_ranges(const AccountLock& /*lock*/) {
  static auto& instance = *new std::map<uint64_t, uint64_t>;
  return instance;
}

void write_range(Op op, uint64_t address, uint64_t bytes, int device, StackId stack) {
  trace::write({.address = address,
                .amount = bytes,
                .stack = stack,
                .op = op,
                .device = static_cast<uint16_t>(device)});
}

}  // namespace

void evict(const AccountLock& lock, uint64_t address, uint64_t bytes, int device, StackId stack) {
  evicted_ranges(lock)[address] = address + bytes;
  write_range(Op::kEvict, address, bytes, device, stack);
}

bool is_evicted(uint64_t address) {
  const AccountLock lock;
  const auto after = evicted_ranges(lock).upper_bound(address);
  return after != evicted_ranges(lock).begin() && address < std::prev(after)->second;
}

void restore(uint64_t address, uint64_t bytes, const Call& call) {
  const AccountLock lock;
  const Physical memory = find_physical(lock, Holding::address(address));
  if (!memory || memory->bytes == 0 || memory->kind == Memory::kPinned) return;
  if (memory->kind == Memory::kDirect) {
    write_free(lock, *memory, {call.stack});
    memory->kind = Memory::kCache;
    write_alloc(lock, *memory, {call.stack});
  }
  write_range(Op::kRestore, address, bytes, memory->device, call.stack);
}

void forget_evictions(uint64_t address, uint64_t bytes) {
  const AccountLock lock;
  auto& ranges = evicted_ranges(lock);
  ranges.erase(ranges.lower_bound(address), ranges.lower_bound(address + bytes));
}

}  // namespace vramtrace::preload::cuda
