// What `vramtrace run` tells the recorder, and how either of them claims a trace directory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace vramtrace::settings {

inline constexpr const char* kOutput = "VRAMTRACE_OUTPUT";
inline constexpr const char* kRunId = "VRAMTRACE_RUN_ID";
inline constexpr const char* kNative = "VRAMTRACE_NATIVE";
inline constexpr const char* kCupti = "VRAMTRACE_CUPTI";
inline constexpr const char* kKeepers = "VRAMTRACE_KEEPERS";
inline constexpr const char* kMaxSize = "VRAMTRACE_MAX_SIZE";
// Set by `vramtrace simulate`. The recorder only labels the trace by it.
inline constexpr const char* kSimulatedMemory = "VRAMTRACE_SIM_MEMORY";

inline constexpr uint64_t kDefaultMaxSize = uint64_t{1} << 30;
inline constexpr uint64_t kLeastMaxSize = uint64_t{1} << 20;

// VRAMTRACE_RUN_ID, else the scheduler's id for a job of several tasks, else empty. The result can
// be part of a file name.
std::string shared_run_id();
// That, or a new one.
std::string choose_run_id();

inline std::string default_trace_directory(const std::string& run_id) {
  return "vramtrace-" + run_id;
}

// Creates `directory`, private to its owner, and marks it with `run_id`. Any number of processes
// on any number of hosts may do so at once. Returns the id that the directory then has, which is
// another one when it holds an earlier run. Throws std::runtime_error with the path and the cause.
std::string claim_trace_directory(const std::string& directory, const std::string& run_id);

// In the run-id file, starts the line of a process that could make no folder. The cause follows.
inline constexpr std::string_view kUnrecordedMark = "unrecorded: ";

}  // namespace vramtrace::settings
