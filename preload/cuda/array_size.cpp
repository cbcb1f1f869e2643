#include "preload/cuda/array_size.h"

#include <algorithm>

namespace vramtrace::preload::cuda {

namespace {

uint64_t bits_per_element(const CUDA_ARRAY3D_DESCRIPTOR& array) {
  const auto among = [&](CUarray_format first, CUarray_format last) {
    return array.Format >= first && array.Format <= last;
  };
  if (among(CU_AD_FORMAT_BC1_UNORM, CU_AD_FORMAT_BC1_UNORM_SRGB) ||
      among(CU_AD_FORMAT_BC4_UNORM, CU_AD_FORMAT_BC4_SNORM)) {
    return 4;
  }
  if (among(CU_AD_FORMAT_BC2_UNORM, CU_AD_FORMAT_BC7_UNORM_SRGB)) return 8;
  if (among(CU_AD_FORMAT_UNORM_INT16X1, CU_AD_FORMAT_UNORM_INT16X4) ||
      among(CU_AD_FORMAT_SNORM_INT16X1, CU_AD_FORMAT_SNORM_INT16X4)) {
    return 16 * array.NumChannels;
  }
  switch (array.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 16 * array.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 32 * array.NumChannels;
    // Video formats, whose colour planes may have half or a quarter of the samples.
    case CU_AD_FORMAT_NV12:
      return 12;
    case CU_AD_FORMAT_NV16:
    case CU_AD_FORMAT_YUY2:
      return 16;
    case CU_AD_FORMAT_P010:
    case CU_AD_FORMAT_P016:
    case CU_AD_FORMAT_Y444_PLANAR8:
    case CU_AD_FORMAT_YUV444_8bit_SemiPlanar:
      return 24;
    case CU_AD_FORMAT_P210:
    case CU_AD_FORMAT_P216:
    case CU_AD_FORMAT_Y210:
    case CU_AD_FORMAT_Y216:
    case CU_AD_FORMAT_AYUV:
    case CU_AD_FORMAT_Y410:
    case CU_AD_FORMAT_UNORM_INT_101010_2:
      return 32;
    case CU_AD_FORMAT_Y444_PLANAR10:
    case CU_AD_FORMAT_YUV444_16bit_SemiPlanar:
      return 48;
    case CU_AD_FORMAT_Y416:
      return 64;
    default:
      return 8 * array.NumChannels;
  }
}

// Compressed formats store whole squares of 4 by 4 elements, and 4:2:0 video of 2 by 2.
uint64_t square_side(CUarray_format format) {
  if (format >= CU_AD_FORMAT_BC1_UNORM && format <= CU_AD_FORMAT_BC7_UNORM_SRGB) return 4;
  return format == CU_AD_FORMAT_NV12 || format == CU_AD_FORMAT_P010 || format == CU_AD_FORMAT_P016
             ? 2
             : 1;
}

}  // namespace

uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned mipmap_levels) {
  if ((array.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  const bool depth_counts_layers =
      (array.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  const uint64_t longest =
      std::max({array.Width, array.Height, depth_counts_layers ? 0 : array.Depth});
  const uint64_t square = square_side(array.Format);
  const auto whole = [&](uint64_t length) { return (length + square - 1) / square * square; };
  uint64_t elements = 0;
  for (unsigned level = 0; level < std::max(1U, mipmap_levels) && longest >> level != 0; ++level) {
    const auto side = [](uint64_t length, unsigned halvings) {
      return std::max<uint64_t>(1, length >> halvings);
    };
    elements += whole(side(array.Width, level)) * whole(side(array.Height, level)) *
                side(array.Depth, depth_counts_layers ? 0 : level);
  }
  return elements * bits_per_element(array) / 8;
}

}  // namespace vramtrace::preload::cuda
