// CUDA arrays. Their layout is opaque, so the charge is their elements' size in whole pages.

#include "simulator/driver/arrays.h"

#include <bit>

#include "simulator/driver/streams.h"

namespace vramtrace::simulator {
namespace {

template <class ArrayHandle>
CUresult create_array(ArrayHandle* out, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  return api([&] {
    require(out && shape);
    Array array(current_context(), *shape, levels);
    if (!(shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))) {
      array.own_bytes = array.layer_bytes() * array.layers();
    }
    forbid_during_capture();
    array.charge(1);
    *out = static_cast<ArrayHandle>(Arrays::add(array));
  });
}

CUresult destroy_array(void* handle) {
  return api([&] {
    const Array& array = Arrays::get(handle);
    forbid_during_capture();
    array.charge(-1);
    Arrays::remove(handle);
  });
}

}  // namespace

Packing packing_of(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  const uint64_t channels = shape.NumChannels;
  switch (shape.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
      return {1, channels};
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
      return {1, 2 * channels};
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return {1, 4 * channels};
    case CU_AD_FORMAT_BC1_UNORM ... CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM ... CU_AD_FORMAT_BC4_SNORM:
      return {4, 8};
    case CU_AD_FORMAT_BC2_UNORM ... CU_AD_FORMAT_BC3_UNORM_SRGB:
    case CU_AD_FORMAT_BC5_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB:
      return {4, 16};
    // 4:2:0 video has four samples of brightness to two of colour.
    case CU_AD_FORMAT_NV12:
      return {2, 6};
    case CU_AD_FORMAT_P010:
    case CU_AD_FORMAT_P016:
      return {2, 12};
    default:
      not_modelled("This format of CUDA array");
  }
}

Array::Array(Context& owner, const CUDA_ARRAY3D_DESCRIPTOR& description, unsigned wanted_levels)
    : context(&owner), shape(description) {
  constexpr size_t kLongestSide = 1 << 17;
  require(shape.Width > 0 && std::max({shape.Width, shape.Height, shape.Depth}) <= kLongestSide);
  // Only the formats that pack elements together can have three channels.
  require(shape.NumChannels >= 1 && shape.NumChannels <= 4 &&
          (packing_of(shape).side > 1 || shape.NumChannels != 3));
  levels = std::clamp<unsigned>(wanted_levels, 1, std::bit_width(std::ranges::max(extent(0))));
}

std::array<uint64_t, 3> Array::extent(unsigned level) const {
  const auto side = [&](size_t length) { return std::max<uint64_t>(length >> level, 1); };
  return {side(shape.Width), side(shape.Height), is_layered() ? 1 : side(shape.Depth)};
}

uint64_t Array::layer_bytes(unsigned first_level) const {
  const auto [side, bytes] = packing_of(shape);
  uint64_t squares = 0;
  for (unsigned level = first_level; level < levels; ++level) {
    const auto [width, height, depth] = extent(level);
    squares += round_up(width, side) / side * (round_up(height, side) / side) * depth;
  }
  return squares * bytes;
}

void Array::charge(int sign) const {
  context->device->charge(Kind::kArray, sign * own_bytes, sign * round_up(own_bytes, kPageBytes));
}

void release_arrays(Context& context) {
  Arrays::remove_if([&](const Array& array) {
    if (array.context == &context) array.charge(-1);
    return array.context == &context;
  });
}

extern "C" {

CUresult cuArrayCreate_v2(CUarray* out, const CUDA_ARRAY_DESCRIPTOR* flat) {
  if (!flat) return CUDA_ERROR_INVALID_VALUE;
  const CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format,
                                         flat->NumChannels};
  return create_array(out, &shape, 1);
}
CUresult cuArray3DCreate_v2(CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return create_array(out, shape, 1);
}
CUresult cuMipmappedArrayCreate(CUmipmappedArray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                unsigned levels) {
  return create_array(out, shape, levels);
}
CUresult cuArrayDestroy(CUarray array) { return destroy_array(array); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) { return destroy_array(array); }

}  // extern "C"
}  // namespace vramtrace::simulator
