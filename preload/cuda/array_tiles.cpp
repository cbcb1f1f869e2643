#include "preload/cuda/array_tiles.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "preload/cuda/virtual_memory.h"

namespace vramtrace::preload::cuda {

namespace {

// Level, layer, z, y and x. The mip tail is a level of its own, with bytes for x.
constexpr size_t kAxes = 5;
using Corner = std::array<uint64_t, kAxes>;
constexpr uint64_t kMipTail = uint64_t{1} << 32;

struct Box {
  Corner from;
  Corner to;

  bool overlaps(const Box& other) const {
    for (size_t axis = 0; axis < kAxes; ++axis) {
      if (std::max(from[axis], other.from[axis]) >= std::min(to[axis], other.to[axis]))
        return false;
    }
    return true;
  }
};

struct MappedBox {
  Box box;
  Physical memory;
};

struct TiledArray {
  bool is_deferred = false;
  std::map<Corner, MappedBox> boxes;  // By their first corners. They do not overlap.
  Corner longest = {};                // Of any box so far, to keep a search near its region.
};

std::map<uint64_t, TiledArray>& tiled_arrays(const AccountLock& /*lock*/) {
  static auto& instance = *new std::map<uint64_t, TiledArray>;
  return instance;
}

Box box_at(const Corner& from, const Corner& sides) {
  Box box = {from, from};
  for (size_t axis = 0; axis < kAxes; ++axis) box.to[axis] += sides[axis];
  return box;
}

Box box_of(const CUarrayMapInfo& change, bool is_deferred) {
  // A deferred array is mapped whole, and the driver ignores the region.
  if (is_deferred) return box_at({}, {1, 1, 1, 1, 1});
  if (change.subresourceType == CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL) {
    const auto& tail = change.subresource.miptail;
    return box_at({kMipTail, tail.layer, 0, 0, tail.offset}, {1, 1, 1, 1, tail.size});
  }
  const auto& part = change.subresource.sparseLevel;
  return box_at({part.level, part.layer, part.offsetZ, part.offsetY, part.offsetX},
                {1, 1, part.extentDepth, part.extentHeight, part.extentWidth});
}

std::vector<MappedBox> take_overlapping(TiledArray& array, const Box& region) {
  Corner nearest = {};
  Corner last = {};
  for (size_t axis = 0; axis < kAxes; ++axis) {
    nearest[axis] = std::max(region.from[axis] + 1, array.longest[axis]) - array.longest[axis];
    last[axis] = region.to[axis] - 1;
  }
  std::vector<MappedBox> taken;
  for (auto at = array.boxes.lower_bound(nearest); at != array.boxes.end() && at->first <= last;) {
    const auto candidate = at++;
    if (candidate->second.box.overlaps(region)) {
      taken.push_back(std::move(array.boxes.extract(candidate).mapped()));
    }
  }
  return taken;
}

void put_box(TiledArray& array, const Box& box, const Physical& memory) {
  if (!box.overlaps(box)) return;  // It is empty.
  array.boxes.emplace(box.from, MappedBox{box, memory});
  for (size_t axis = 0; axis < kAxes; ++axis) {
    array.longest[axis] = std::max(array.longest[axis], box.to[axis] - box.from[axis]);
  }
}

// Puts back what lies outside the region, as a slab on either side of it along each axis.
void put_remainder(TiledArray& array, const MappedBox& old, const Box& region) {
  Box rest = old.box;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    Box before = rest;
    Box after = rest;
    before.to[axis] = rest.from[axis] = std::max(rest.from[axis], region.from[axis]);
    after.from[axis] = rest.to[axis] = std::min(rest.to[axis], region.to[axis]);
    put_box(array, before, old.memory);
    put_box(array, after, old.memory);
  }
}

}  // namespace

void add_tiled_array(const AccountLock& lock, uint64_t array, bool is_deferred) {
  tiled_arrays(lock)[array].is_deferred = is_deferred;
}

void remove_tiled_array(const AccountLock& lock, uint64_t array, const Call& call) {
  const auto node = tiled_arrays(lock).extract(array);
  if (!node) return;
  for (auto& [corner, mapped] : node.mapped().boxes) {
    drop_physical(lock, std::move(mapped.memory), call);
  }
}

void change_tiles(const AccountLock& lock, uint64_t array, const CUarrayMapInfo& change,
                  const Call& call) {
  const auto found = tiled_arrays(lock).find(array);
  if (found == tiled_arrays(lock).end()) return;
  TiledArray& tiled = found->second;
  const Box region = box_of(change, tiled.is_deferred);
  for (MappedBox& old : take_overlapping(tiled, region)) {
    put_remainder(tiled, old, region);
    drop_physical(lock, std::move(old.memory), call);
  }
  if (change.memOperationType != CU_MEM_OPERATION_TYPE_MAP) return;
  if (const Physical memory = find_physical(lock, Holding::handle(change.memHandle.memHandle))) {
    put_box(tiled, region, memory);
  }
}

}  // namespace vramtrace::preload::cuda
