// CUDA arrays, with or without mipmaps.
#pragma once

#include <array>
#include <map>

#include "simulator/driver/virtual_memory.h"

namespace vramtrace::simulator {

// A format stores squares of `side` by `side` elements, in `bytes` each.
struct Packing {
  uint64_t side;
  uint64_t bytes;
};
Packing packing_of(const CUDA_ARRAY3D_DESCRIPTOR& shape);

struct Array {
  // Its level, layer, z, y and x. A tile of the mip tail has the level kMipTail, and only an x.
  using Tile = std::array<uint64_t, 5>;
  static constexpr uint64_t kMipTail = UINT64_MAX;

  // Checks the shape, and cuts the levels down to those that it can have.
  Array(Context& owner, const CUDA_ARRAY3D_DESCRIPTOR& description, unsigned wanted_levels);

  // Layers and the faces of a cube map keep their number at every level.
  bool is_layered() const { return shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP); }
  uint64_t layers() const { return is_layered() ? std::max<size_t>(shape.Depth, 1) : 1; }
  // The width, height and depth of one layer.
  std::array<uint64_t, 3> extent(unsigned level) const;
  uint64_t layer_bytes(unsigned first_level = 0) const;
  void charge(int sign) const;

  Context* context;
  CUDA_ARRAY3D_DESCRIPTOR shape;
  unsigned levels;
  uint64_t own_bytes = 0;      // None if its memory is mapped into it, or is external.
  std::map<Tile, Hold> tiles;  // A deferred array is one tile.
};
using Arrays = Handles<Array, void*>;

}  // namespace vramtrace::simulator
