#include "analyzer/trace/job_status.h"

#include <fmt/core.h>

#include <fstream>
#include <random>

namespace vramtrace::trace {

namespace fs = std::filesystem;

// A disk that is full costs the report one sentence, and the caller's next write reports it.
void write_job_status(const fs::path& directory, const JobStatus& status) {
  std::random_device random;
  const fs::path file =
      directory / fmt::format("{}{:08x}{:08x}", kStatusPrefix, random(), random());
  std::ofstream(file) << status.status << ' ' << status.signal << '\n';
  std::error_code ignored;
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write, ignored);
}

std::optional<JobStatus> read_job_status(const fs::path& file) {
  std::error_code ignored;
  JobStatus status;
  if (fs::is_regular_file(file, ignored) && std::ifstream(file) >> status.status >> status.signal) {
    return status;
  }
  return std::nullopt;
}

}  // namespace vramtrace::trace
