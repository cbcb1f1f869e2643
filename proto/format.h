// The names, versions and limits of a trace's files. See docs/trace-format.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace vramtrace::format {

inline constexpr uint32_t kVersion = 2;

// A trace is a directory with this file, which holds the run id, and a folder for each process.
inline constexpr std::string_view kRunIdFile = "run-id";

// In a process's folder:
inline constexpr std::string_view kRecordsFile = "records";    // Blocks of kind kRecords.
inline constexpr std::string_view kSegmentPrefix = "events-";  // Then a number, from 1.
inline constexpr std::string_view kRingFile = "ring";          // Removed by a clean exit.
// Empty. It asks the process for a census, and the process removes it.
inline constexpr std::string_view kRequestFile = "census-request";

// A reader refuses anything past these limits, and the recorder stays within them.
inline constexpr size_t kMaxBlockBytes = size_t{256} << 20;  // Both stored and decompressed.
inline constexpr size_t kMaxEventsPerBlock = size_t{1} << 20;
inline constexpr size_t kMaxStringBytes = 8192;
inline constexpr size_t kMaxStackDepth = 4096;  // Frames on one path.
inline constexpr size_t kMaxPathSteps = 32;     // On one path of a census.
inline constexpr size_t kMaxCensusBytes = 48 << 10;
inline constexpr uint32_t kMaxId = (1U << 24) - 1;
inline constexpr uint32_t kMaxDevices = 64;

}  // namespace vramtrace::format
