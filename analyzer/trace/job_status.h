// How the command of a `vramtrace run` ended. The processes that used CUDA do not show that: their
// launcher may fail alone, and one that is killed leaves no sign.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace vramtrace::trace {

inline constexpr std::string_view kStatusPrefix = "status-";

struct JobStatus {
  int status = 0;  // As a shell gives it.
  int signal = 0;  // That killed it.
  // The folders of the trace at that time, by name, and whether each one's process was known to be
  // over. A status of an earlier release has none.
  std::map<std::string, bool> folders;
  // These are 0 in a status of an earlier release.
  uint64_t ended_unix_ns = 0;
  uint64_t stopped_unix_ns = 0;  // When it was last sent SIGTERM from outside, or 0.
};

// Into a file of its own in the trace, since many launchers may share one.
void write_job_status(const std::filesystem::path& directory, const JobStatus& status);
std::optional<JobStatus> read_job_status(const std::filesystem::path& file);

}  // namespace vramtrace::trace
