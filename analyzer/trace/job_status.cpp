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
  std::ofstream out(file);
  out << status.status << ' ' << status.signal << '\n';
  for (const auto& [name, is_over] : status.folders) out << is_over << ' ' << name << '\n';
  out << "times " << status.ended_unix_ns << ' ' << status.stopped_unix_ns << '\n';
  std::error_code ignored;
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write, ignored);
}

std::optional<JobStatus> read_job_status(const fs::path& file) {
  std::error_code ignored;
  JobStatus status;
  constexpr uintmax_t kLargestStatus = 64 << 20;
  if (!fs::is_regular_file(file, ignored) || fs::file_size(file, ignored) > kLargestStatus)
    return std::nullopt;
  std::ifstream in(file);
  if (!(in >> status.status >> status.signal)) return std::nullopt;
  // A last line with no end is still being written.
  bool is_over = false;
  for (std::string name; std::getline(in >> is_over >> std::ws, name) && !in.eof();)
    status.folders[name] = is_over;
  in.clear();
  std::string word;
  uint64_t ended = 0;
  uint64_t stopped = 0;
  if (in >> word >> ended >> stopped && word == "times" && !in.eof()) {
    status.ended_unix_ns = ended;
    status.stopped_unix_ns = stopped;
  }
  return status;
}

}  // namespace vramtrace::trace
