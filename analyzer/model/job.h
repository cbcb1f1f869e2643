// The model: every process of one or more traces. Findings and reports read nothing else.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analyzer/blame/code.h"
#include "analyzer/model/process.h"
#include "analyzer/trace/job_status.h"

namespace vramtrace {

struct LoadOptions {
  std::vector<std::string> user_code;  // Globs.
  std::optional<uint64_t> at_ns;       // Since the job's start: fills GpuUse::at.
  // Sees each process before it becomes constant, on any thread.
  std::function<void(Process&)> complete;
  bool newest_only = false;  // See trace::ReadOptions.
  // Sees the share that has been read, from 0 to 1, on any thread.
  std::function<void(double)> on_progress;
  std::string host;                      // When set, only the processes of that host.
  bool redact = false;                   // See Code::is_redacted.
  symbols::SourceFiles earlier_sources;  // As they were while the job ran.
  // Reading may take this much memory, and 256 bytes more for each byte read from the files.
  uint64_t base_memory = uint64_t{2} << 30;
};

struct Job {
  bool is_simulated() const;
  bool used_a_gpu() const;
  uint64_t start_unix_ns() const;
  uint64_t duration_ns() const;
  // Since the job's start, from a time since that process's.
  uint64_t time_of(const Process& process, uint64_t time_ns) const;
  // The process with that pid on the host of `neighbour`, or null.
  const Process* find(const Process& neighbour, uint32_t pid) const;
  // What was damaged, missing or out of sight. Symbols are read on demand, so ask for these last.
  std::vector<std::string> warnings() const;

  std::unique_ptr<Code> code;
  // By rank, host and start. Empty when nothing was recorded, and a warning then says so.
  std::vector<std::unique_ptr<const Process>> processes;
  std::vector<std::string> trace_warnings;
  bool has_unread_folders = false;
  std::set<uint32_t> missing_ranks;
  std::set<uint32_t> missing_tasks;  // Of Slurm, when no process has a rank.
  std::optional<uint64_t> at_ns;     // Of GpuUse::at.
  std::vector<trace::JobStatus>
      statuses;  // One from each `vramtrace run` that saw its command end.
};

// Reads the processes in parallel. Throws std::runtime_error, with the cause, when a path is no
// trace or no process of them can be read. The `code` of an earlier reading of the same paths saves
// looking symbols up again.
Job load_job(const std::vector<std::string>& paths, const LoadOptions& options = {},
             std::unique_ptr<Code> code = nullptr);

// Stores the names and source lines of every frame in the trace, for reading it on other machines.
// Throws std::runtime_error.
void store_symbols(const Job& job, const std::string& directory);

}  // namespace vramtrace
