// The sizes and the dtype in a TensorImpl.
#pragma once

#include <cstdint>

#include "proto/tensors.h"

namespace vramtrace::preload::frameworks {

// All zeros when unknown.
struct TensorLayout {
  uint64_t dimensions = 0;
  uint64_t first_size = 0;
  uint64_t bytes = 0;  // Of its own elements.
  uint8_t dtype = 0;
};

// The number of dimensions is followed by five sizes, five strides, the offset, the number of
// elements and the dtype. Where they begin differs between releases: the sizes' product tells.
// `word` reads the word at an address, and is asked for none outside the object.
TensorLayout layout_of(uintptr_t tensor, const auto& word) {
  constexpr uintptr_t kMostSizes = 5;
  for (const uintptr_t start : {tensor + 56, tensor + 64}) {
    const auto field = [&](uintptr_t index) { return word(start + index * sizeof(uintptr_t)); };
    const uintptr_t dimensions = field(0);
    if (dimensions > kMostSizes) continue;
    uint64_t elements = 1;
    for (uintptr_t at = 1; at <= dimensions; ++at) elements *= field(at);
    const uint32_t dtype = static_cast<uint16_t>(field(13)) + 1;
    if (elements == field(12) && dtype_of(dtype).bytes != 0)
      return {dimensions, field(1), elements * dtype_of(dtype).bytes, static_cast<uint8_t>(dtype)};
  }
  return {};
}

}  // namespace vramtrace::preload::frameworks
