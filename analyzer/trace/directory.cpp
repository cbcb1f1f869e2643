#include "analyzer/trace/directory.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "analyzer/base/strings.h"
#include "proto/format.h"

namespace vramtrace::trace {

namespace {

namespace fs = std::filesystem;

constexpr int kMaxNesting = 3;

std::vector<fs::path> entries_of(const fs::path& directory, std::error_code& error) {
  std::vector<fs::path> entries;
  for (fs::directory_iterator at(directory, error), end; !error && at != end; at.increment(error)) {
    entries.push_back(at->path());
  }
  std::ranges::sort(entries);
  return entries;
}

bool is_file_of_process(const fs::path& path) {
  const std::string name = path.filename();
  std::error_code ignored;
  return (name == format::kRecordsFile || name == format::kRingFile ||
          (name.starts_with(format::kSegmentPrefix) &&
           whole_number(name.substr(format::kSegmentPrefix.size())))) &&
         !fs::is_directory(path, ignored);
}

// Returns whether there was any sign of a trace. Links may lead to a directory many times over, so
// `seen` has those that were searched.
bool search(const fs::path& directory, int nesting, std::set<fs::path>& seen, Contents& contents) {
  std::error_code error;
  const fs::path real_path = fs::canonical(directory, error);
  if (!error && !seen.insert(real_path).second) return false;
  const std::vector<fs::path> entries = entries_of(directory, error);
  if (error) {
    const std::string problem =
        fmt::format("cannot read {}: {}", directory.string(), error.message());
    if (nesting == 0) throw std::runtime_error(problem);
    contents.warnings.push_back(printable(problem));
  }
  // The search goes on, or one stray file of such a name would hide the folders beside it.
  bool found = std::ranges::any_of(entries, is_file_of_process);
  if (found) contents.process_folders.push_back(directory);
  for (const fs::path& entry : entries) {
    const std::string name = entry.filename();
    if (name == format::kRunIdFile || name == kUnusedFile) {
      found = true;
    } else if (name.starts_with(kSymbolsPrefix)) {
      contents.symbol_files.push_back(entry);
    } else if (name.starts_with(kStatusPrefix) && !fs::is_directory(entry, error)) {
      if (const auto status = read_job_status(entry)) contents.statuses.push_back(*status);
    } else if (nesting < kMaxNesting && fs::is_directory(entry, error)) {
      found |= search(entry, nesting + 1, seen, contents);
    }
  }
  return found;
}

// For one process's folder, whose symbols are in the trace around it.
void add_symbols_beside(const fs::path& folder, Contents& contents) {
  std::error_code ignored;
  for (const fs::path& entry : entries_of(fs::canonical(folder, ignored).parent_path(), ignored)) {
    if (entry.filename().string().starts_with(kSymbolsPrefix) &&
        std::ranges::count(contents.symbol_files, entry) == 0) {
      contents.symbol_files.push_back(entry);
    }
  }
}

}  // namespace

Contents list_traces(const std::vector<std::string>& paths) {
  Contents contents;
  for (const std::string& path : paths) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (status.type() == fs::file_type::not_found) {
      throw std::runtime_error(fmt::format("{} does not exist: no such trace directory", path));
    }
    if (!error && !fs::is_directory(status)) {
      throw std::runtime_error(fmt::format("{} is a file, and a trace is a directory", path));
    }
    if (fs::exists(fs::path(path) / format::kRecordsFile, error) &&
        fs::exists(fs::path(path) / ".." / format::kRunIdFile, error)) {
      add_symbols_beside(path, contents);
    }
    std::set<fs::path> seen;
    if (search(path, 0, seen, contents)) continue;
    throw std::runtime_error(fmt::format("{} is not a trace: {}", path,
                                         fs::is_empty(path, error)
                                             ? "the directory is empty"
                                             : "it has no run-id file and no folder of a process"));
  }
  return contents;
}

}  // namespace vramtrace::trace
