// Arithmetic on unsigned figures that the recorder and the analyzer share.
#pragma once

#include <cstdint>

namespace vramtrace {

constexpr uint64_t less_or_zero(uint64_t value, uint64_t part) {
  return value > part ? value - part : 0;
}

}  // namespace vramtrace
