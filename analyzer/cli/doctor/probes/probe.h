// What the doctor and its probe agree on.
#pragma once

#include <cstddef>

namespace vramtrace::probe {

inline constexpr size_t kBytes = size_t{8} << 20;

// Exit statuses. The probe's last line of output then gives the cause.
inline constexpr int kNoDriver = 3;
inline constexpr int kNoGpu = 4;
inline constexpr int kCallFailed = 5;

}  // namespace vramtrace::probe
