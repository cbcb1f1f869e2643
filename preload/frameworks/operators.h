// What the running operator says of the tensor that it is making.
#pragma once

#include <cstdint>

namespace vramtrace::preload::frameworks {

// The id of its Shape record, or 0.
uint16_t new_tensor_shape(uint64_t bytes, bool has_failed);

// kAutocastCopy, kUpcast or nothing.
uint16_t conversion_flag();

}  // namespace vramtrace::preload::frameworks
