// Arithmetic that stays defined whatever figures a trace holds.
#pragma once

#include <cstdint>

namespace vramtrace {

inline constexpr uint64_t kMebibyte = uint64_t{1} << 20;

inline double to_seconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

// Zero when the whole is.
inline double ratio(uint64_t part, uint64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

// Rounds down, to the nearest that fits.
inline uint64_t to_count(double number) {
  if (number >= 0x1p64) return UINT64_MAX;
  return number > 0 ? static_cast<uint64_t>(number) : 0;
}

inline uint64_t scaled(uint64_t whole, double share) {
  return to_count(static_cast<double>(whole) * share);
}

}  // namespace vramtrace
