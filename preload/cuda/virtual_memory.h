// Physical memory from cuMemCreate, which lives until its last handle and last mapping are gone.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "preload/cuda/account.h"
#include "preload/cuda/api.h"

namespace vramtrace::preload::cuda {

// What a handle names. It has no bytes if it is a multicast object, or another process's memory.
// Copied and dropped only under the lock, so use_count() is exact.
using Physical = std::shared_ptr<Extent>;

// Where a reference to physical memory is kept.
struct Holding {
  enum class Kind : uint8_t { kHandle, kAddress, kMulticast };

  static constexpr int kItsDevice = -1;  // For share_physical: where the memory lies.

  Kind kind = Kind::kHandle;
  uint64_t object = 0;    // The multicast object, which may outlive its handle.
  int device = 0;         // Of a multicast binding.
  uint64_t position = 0;  // The handle, the address or the offset.

  auto operator<=>(const Holding&) const = default;

  static Holding handle(uint64_t value) { return {Kind::kHandle, 0, 0, value}; }
  static Holding address(uint64_t value) { return {Kind::kAddress, 0, 0, value}; }
  static Holding binding(CUmemGenericAllocationHandle group, int device, uint64_t offset);
};

struct Reference {
  Physical memory;
  uint64_t length = 1;  // How many positions it covers: for a mapping, its bytes.
};

void create_physical(CUmemGenericAllocationHandle handle, Extent extent, const Call& call);
// A multicast object or an import. Neither is charged here, and either may have memory bound to it.
void add_uncharged_handle(CUmemGenericAllocationHandle handle);

// Adds a reference at `to` to the memory that `from` refers to, or that an address lies in.
void share_physical(const Holding& from, Holding to, uint64_t length = 1);

// For a holder that keeps its own references. Null if nothing is known there.
Physical find_physical(const AccountLock& lock, const Holding& holding);
void drop_physical(const AccountLock& lock, Physical memory, const Call& call);

// References are taken out before the call that drops them, since the driver may at once give the
// same handle or address to another thread. A failed call puts them back.
class DroppedReferences {
 public:
  void take_one(const Holding& holding);
  void take_range(const Holding& first, uint64_t length);
  bool empty() const { return taken_.empty(); }
  void restore();
  void commit(const Call& call);

 private:
  std::vector<std::pair<Holding, Reference>> taken_;
};

}  // namespace vramtrace::preload::cuda
