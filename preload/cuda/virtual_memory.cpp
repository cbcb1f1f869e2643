#include "preload/cuda/virtual_memory.h"

#include <map>

#include "preload/cuda/evictions.h"

namespace vramtrace::preload::cuda {

namespace {

using References = std::multimap<Holding, Reference>;

References& references(const AccountLock& /*lock*/) {
  static auto& instance = *new References;
  return instance;
}

std::vector<std::pair<Holding, Reference>> take_between(const AccountLock& lock,
                                                        const Holding& first, const Holding& end) {
  std::vector<std::pair<Holding, Reference>> taken;
  References& all = references(lock);
  for (auto at = all.lower_bound(first); at != all.end() && at->first < end; at = all.erase(at)) {
    taken.emplace_back(at->first, std::move(at->second));
  }
  return taken;
}

}  // namespace

Holding Holding::binding(CUmemGenericAllocationHandle group, int device, uint64_t offset) {
  const AccountLock lock;
  const Physical object = find_physical(lock, handle(group));
  return {Kind::kMulticast, object ? object->address : 0, device, offset};
}

void create_physical(CUmemGenericAllocationHandle handle, Extent extent, const Call& call) {
  extent.address = new_synthetic_address();
  const AccountLock lock;
  references(lock).emplace(Holding::handle(handle), Reference{std::make_shared<Extent>(extent)});
  write_alloc(lock, extent, call);
}

void add_uncharged_handle(CUmemGenericAllocationHandle handle) {
  const AccountLock lock;
  // Importing its own memory may give a process the handle that it has, to release once more.
  Physical object = find_physical(lock, Holding::handle(handle));
  if (!object) object = std::make_shared<Extent>(Extent{new_synthetic_address()});
  references(lock).emplace(Holding::handle(handle), Reference{std::move(object)});
}

void share_physical(const Holding& from, Holding to, uint64_t length) {
  const AccountLock lock;
  Physical memory = find_physical(lock, from);
  if (!memory) return;
  if (to.device == Holding::kItsDevice) to.device = memory->device;
  references(lock).emplace(to, Reference{std::move(memory), length});
}

Physical find_physical(const AccountLock& lock, const Holding& holding) {
  auto found = references(lock).upper_bound(holding);
  if (found == references(lock).begin()) return nullptr;
  const auto& [start, reference] = *--found;
  const bool covers =
      start.kind == holding.kind && holding.position - start.position < reference.length;
  return covers ? reference.memory : nullptr;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the reference ends here, under the lock
void drop_physical(const AccountLock& lock, Physical memory, const Call& call) {
  if (memory.use_count() != 1) return;
  if (memory->bytes != 0) return write_free(lock, *memory, call);
  constexpr auto kBinding = Holding::Kind::kMulticast;
  for (auto& [place, bound] :
       take_between(lock, {kBinding, memory->address}, {kBinding, memory->address + 1})) {
    drop_physical(lock, std::move(bound.memory), call);
  }
}

void DroppedReferences::take_one(const Holding& holding) {
  const AccountLock lock;
  if (auto node = references(lock).extract(holding)) {
    taken_.emplace_back(holding, std::move(node.mapped()));
  }
}

void DroppedReferences::take_range(const Holding& first, uint64_t length) {
  Holding end = first;
  end.position += length;
  taken_ = take_between(AccountLock(), first, end);
}

void DroppedReferences::restore() {
  const AccountLock lock;
  references(lock).insert(taken_.begin(), taken_.end());
  taken_.clear();
}

void DroppedReferences::commit(const Call& call) {
  const AccountLock lock;
  for (auto& [holding, reference] : taken_) {
    if (holding.kind == Holding::Kind::kAddress && reference.memory->kind == Memory::kCache &&
        !call.has_allocators_lock)
      evict(lock, holding.position, reference.length, reference.memory->device, call.stack);
    drop_physical(lock, std::move(reference.memory), call);
  }
  taken_.clear();
}

}  // namespace vramtrace::preload::cuda
