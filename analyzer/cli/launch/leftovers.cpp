#include "analyzer/cli/launch/leftovers.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "analyzer/base/host.h"
#include "proto/ring.h"

namespace vramtrace {

namespace {

void shrink_ring(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  const std::optional<std::string> smaller = ring::shrunk(ring::snapshot(path).bytes);
  if (!smaller) return;
  // Never in place: the process may be alive after all, in a namespace of its own.
  const fs::path draft = fmt::format("{}.{}", path.string(), getpid());
  std::ofstream out(draft, std::ios::binary);
  out << *smaller;
  out.close();
  std::error_code error;
  fs::permissions(draft, fs::perms::owner_read | fs::perms::owner_write, error);
  if (out) fs::rename(draft, path, error);
  fs::remove(draft, error);
}

}  // namespace

trace::JobStatus status_of(const Job& job, const Ending& ending) {
  trace::JobStatus status{.status = ending.status,
                          .signal = ending.signal,
                          .ended_unix_ns = ending.ended_unix_ns,
                          .stopped_unix_ns = ending.stopped_unix_ns};
  for (const auto& process : job.processes)
    status.folders[process->folder.filename()] =
        process->records->exit || is_gone(process->host(), process->identity().pid);
  return status;
}

void shrink_rings(const Job& job, const trace::JobStatus& status) {
  for (const auto& process : job.processes) {
    if (process->records->exit || !status.folders.at(process->folder.filename())) continue;
    try {
      shrink_ring(process->folder / format::kRingFile);
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it stays as it is.
    }
  }
}

}  // namespace vramtrace
