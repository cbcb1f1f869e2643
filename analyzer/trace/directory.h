// What the TRACE arguments of a command hold.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "analyzer/trace/job_status.h"

namespace vramtrace::trace {

// The files of stored symbols, which lie beside the processes' folders, start with this.
inline constexpr std::string_view kSymbolsPrefix = "symbols-";
// What the run-id file becomes when its job recorded nothing.
inline constexpr std::string_view kUnusedFile = "nothing-recorded";

struct Contents {
  std::vector<std::filesystem::path> process_folders;
  std::vector<std::filesystem::path> symbol_files;
  std::vector<JobStatus> statuses;
  std::vector<std::string> unread;  // A sentence for each folder that may hide a process.
};

// Each path is a trace, one process's folder, or a directory into which traces were copied. Throws
// std::runtime_error, with the cause, for one that is none of these. The trace of a job that never
// used CUDA has no process folders.
Contents list_traces(const std::vector<std::string>& paths);

// The traces under the paths, as one list for each run id. A path that cannot be read is a list of
// its own.
std::vector<std::vector<std::string>> group_by_run(const std::vector<std::string>& paths);

}  // namespace vramtrace::trace
