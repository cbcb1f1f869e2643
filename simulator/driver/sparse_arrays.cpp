// Arrays whose memory is mapped into them from tile pools: sparse ones tile by tile, and deferred
// ones whole.

#include <bit>
#include <span>

#include "simulator/driver/arrays.h"
#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

constexpr uint64_t kTileBytes = 64 * kKiB;

// A tile is as near a square or a cube as powers of two allow.
std::array<uint64_t, 3> tile_extent(const Array& array) {
  const Packing packing = packing_of(array.shape);
  const int axes = array.shape.Depth > 0 && !array.is_layered() ? 3 : 2;
  std::array<uint64_t, 3> sides = {packing.side, packing.side, 1};
  for (int step = 0; step < std::countr_zero(kTileBytes / std::bit_ceil(packing.bytes)); ++step) {
    sides[step % axes] *= 2;
  }
  return sides;
}

// The tail is the levels that do not fill a tile along every axis. Each layer has its own.
unsigned first_tail_level(const Array& array) {
  unsigned level = 0;
  while (level < array.levels &&
         std::ranges::equal(array.extent(level), tile_extent(array), std::greater_equal())) {
    ++level;
  }
  return level;
}

uint64_t tail_bytes(const Array& array) {
  return round_up(array.layer_bytes(first_tail_level(array)), kTileBytes);
}

uint64_t deferred_bytes(const Array& array) {
  return round_up(array.layer_bytes() * array.layers(), kTileBytes);
}

std::vector<Array::Tile> tiles_of_tail(const Array& array, const CUarrayMapInfo& change) {
  const auto& [layer, offset, bytes] = change.subresource.miptail;
  require(layer < array.layers() && offset % kTileBytes == 0 && bytes % kTileBytes == 0 &&
          offset <= tail_bytes(array) && bytes <= tail_bytes(array) - offset);
  std::vector<Array::Tile> tiles;
  for (uint64_t at = offset; at < offset + bytes; at += kTileBytes) {
    tiles.push_back({Array::kMipTail, layer, 0, 0, at});
  }
  return tiles;
}

std::vector<Array::Tile> tiles_of_level(const Array& array, const CUarrayMapInfo& change) {
  const auto& box = change.subresource.sparseLevel;
  require(box.level < first_tail_level(array) && box.layer < array.layers());
  const std::array<uint64_t, 3> step = tile_extent(array);
  const std::array<uint64_t, 3> from = {box.offsetX, box.offsetY, box.offsetZ};
  const std::array<uint64_t, 3> to = {from[0] + box.extentWidth, from[1] + box.extentHeight,
                                      from[2] + box.extentDepth};
  for (const int axis : {0, 1, 2}) {
    require(from[axis] % step[axis] == 0 && to[axis] % step[axis] == 0 &&
            to[axis] <= round_up(array.extent(box.level)[axis], step[axis]));
  }
  std::vector<Array::Tile> tiles;
  for (uint64_t z = from[2]; z < to[2]; z += step[2]) {
    for (uint64_t y = from[1]; y < to[1]; y += step[1]) {
      for (uint64_t x = from[0]; x < to[0]; x += step[0]) {
        tiles.push_back({box.level, box.layer, z, y, x});
      }
    }
  }
  return tiles;
}

struct TileChange {
  Array* array;
  std::vector<Array::Tile> tiles;
  Hold memory;  // Null to unmap.
};

TileChange plan(const CUarrayMapInfo& change, const Device& gpu) {
  Array& array = Arrays::get(change.resource.array);
  require(change.flags == 0 && change.deviceBitMask == uint64_t{1} << gpu.ordinal);
  TileChange planned = {&array, {Array::Tile{}}};
  uint64_t bytes = deferred_bytes(array);
  if (!(array.shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING)) {
    require(array.shape.Flags & CUDA_ARRAY3D_SPARSE);
    planned.tiles = change.subresourceType == CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL
                        ? tiles_of_tail(array, change)
                        : tiles_of_level(array, change);
    bytes = planned.tiles.size() * kTileBytes;
  }
  const Handle handle = change.memHandle.memHandle;
  if (change.memOperationType == CU_MEM_OPERATION_TYPE_UNMAP) {
    require(handle == 0);
    return planned;
  }
  const Allocation& memory = referenced(handle);
  const Description& pool = memory.description;
  require(change.memOperationType == CU_MEM_OPERATION_TYPE_MAP && memory.device == &gpu &&
          (pool.properties.allocFlags.usage & CU_MEM_CREATE_USAGE_TILE_POOL) &&
          change.offset <= pool.bytes && bytes <= pool.bytes - change.offset);
  planned.memory = hold(handle);
  return planned;
}

CUresult describe_tiles(CUDA_ARRAY_SPARSE_PROPERTIES* out, void* handle) {
  return api([&] {
    const Array& array = Arrays::get(handle, CUDA_ERROR_INVALID_VALUE);
    require(array.shape.Flags & CUDA_ARRAY3D_SPARSE);
    const auto [width, height, depth] = tile_extent(array);
    output(out) = {{unsigned(width), unsigned(height), unsigned(depth)},
                   first_tail_level(array),
                   tail_bytes(array)};
  });
}

CUresult describe_needs(CUDA_ARRAY_MEMORY_REQUIREMENTS* out, void* handle, CUdevice ordinal) {
  return api([&] {
    const Array& array = Arrays::get(handle, CUDA_ERROR_INVALID_VALUE);
    device(ordinal);
    require(array.shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING);
    output(out) = {deferred_bytes(array), kTileBytes};
  });
}

}  // namespace

extern "C" {

CUresult cuArrayGetSparseProperties(CUDA_ARRAY_SPARSE_PROPERTIES* out, CUarray array) {
  const CUresult result = describe_tiles(out, array);
  if (result == CUDA_SUCCESS) out->miptailFirstLevel = 0;
  return result;
}
CUresult cuMipmappedArrayGetSparseProperties(CUDA_ARRAY_SPARSE_PROPERTIES* out,
                                             CUmipmappedArray array) {
  return describe_tiles(out, array);
}

CUresult cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* out, CUarray array,
                                      CUdevice ordinal) {
  return describe_needs(out, array, ordinal);
}
CUresult cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* out,
                                               CUmipmappedArray array, CUdevice ordinal) {
  return describe_needs(out, array, ordinal);
}

// One bad entry fails the whole list. Mapping a tile again replaces its memory.
CUresult cuMemMapArrayAsync(CUarrayMapInfo* changes, unsigned count, CUstream handle) {
  return api([&] {
    Stream& stream = find_stream(handle);
    require(changes != nullptr);
    if (capturing_graph(stream)) not_modelled("Capturing cuMemMapArrayAsync");
    std::vector<TileChange> plans;
    for (const CUarrayMapInfo& change : std::span(changes, count)) {
      plans.push_back(plan(change, *stream.context->device));
    }
    for (const auto& [array, tiles, memory] : plans) {
      for (const Array::Tile& tile : tiles) {
        array->tiles.erase(tile);
        if (memory) array->tiles.emplace(tile, memory);
      }
    }
  });
}

}  // extern "C"
}  // namespace vramtrace::simulator
