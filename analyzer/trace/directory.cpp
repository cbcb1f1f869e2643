#include "analyzer/trace/directory.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <fstream>
#include <map>
#include <set>
#include <stdexcept>

#include "analyzer/base/strings.h"
#include "proto/format.h"
#include "proto/settings.h"

namespace vramtrace::trace {

namespace {

namespace fs = std::filesystem;

// A directory with no sign of a trace this near its top is none, so `report ~` ends at once.
constexpr int kNearLevels = 3;
constexpr size_t kMostFarFolders = 20'000;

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

// HOST-PID-NANOSECONDS
bool is_named_for_process(const fs::path& path) {
  constexpr size_t kDigitsOfTime = 19;
  const std::string name = path.filename();
  const size_t dash = name.find_last_not_of("0123456789");
  return dash != std::string::npos && name[dash] == '-' && name.size() - dash == kDigitsOfTime + 1;
}

bool is_archive(const std::string& path) {
  return std::ranges::any_of(
      Words{".tar", ".tgz", ".gz", ".zip", ".zst", ".xz", ".bz2", ".7z", ".tbz2", ".txz"},
      [&](std::string_view ending) { return path.ends_with(ending); });
}

class Search {
 public:
  explicit Search(Contents& contents) : contents_(contents) {}

  // Returns whether there was any sign of a trace.
  bool run(const fs::path& top) {
    waiting_.emplace_back(top, 0);
    for (size_t far_folders = 0; !waiting_.empty(); waiting_.pop_front()) {
      const auto& [directory, level] = waiting_.front();
      if (level > kNearLevels && !found_) break;
      if (level > kNearLevels && ++far_folders > kMostFarFolders) {
        leave_unread(directory, fmt::format("{} has too many folders to search", top.string()));
        break;
      }
      visit(directory, level);
    }
    return found_;
  }

 private:
  void leave_unread(const fs::path& directory, const std::string& cause) {
    contents_.unread.push_back(
        printable(fmt::format("cannot read {}: {}", directory.string(), cause)));
  }

  // A process that cannot make its folder adds a line to this file.
  void read_failures(const fs::path& run_id) {
    constexpr size_t kMostBytes = 4096;
    std::error_code ignored;
    if (!fs::is_regular_file(run_id, ignored)) return;
    std::string text(kMostBytes, '\0');
    std::ifstream(run_id).read(text.data(), kMostBytes);
    if (const size_t at = text.find(settings::kUnrecordedMark); at != std::string::npos) {
      const std::string_view cause =
          std::string_view(text.c_str() + at).substr(settings::kUnrecordedMark.size());
      contents_.unread.push_back("a process was not recorded: " +
                                 printable(cause.substr(0, cause.find('\n'))));
    }
  }

  void visit(const fs::path& directory, int level) {
    std::error_code error;
    // Links may lead to a directory many times over.
    const fs::path real_path = fs::canonical(directory, error);
    if (!error && !seen_.insert(real_path).second) return;
    const std::vector<fs::path> entries = entries_of(directory, error);
    // The search goes on, or one stray file of such a name would hide the folders beside it.
    if (std::ranges::any_of(entries, is_file_of_process)) {
      contents_.process_folders.push_back(directory);
      found_ = true;
    } else if (error || (level > 0 && is_named_for_process(directory))) {
      leave_unread(directory, error ? error.message() : "it has none of a process's files");
      if (level == 0) throw std::runtime_error(contents_.unread.back());
      found_ |= is_named_for_process(directory);
    }
    for (const fs::path& entry : entries) {
      const std::string name = entry.filename();
      const bool is_directory = fs::is_directory(entry, error);
      if (name == format::kRunIdFile || name == kUnusedFile) {
        found_ = true;
        if (name == format::kRunIdFile) read_failures(entry);
      } else if (name.starts_with(kSymbolsPrefix) && !is_directory) {
        contents_.symbol_files.push_back(entry);
      } else if (name.starts_with(kStatusPrefix) && !is_directory) {
        if (const auto status = read_job_status(entry)) contents_.statuses.push_back(*status);
      } else if (name != "lost+found" && (is_directory || is_named_for_process(entry) ||
                                          error == std::errc::permission_denied)) {
        waiting_.emplace_back(entry, level + 1);
      }
    }
  }

  Contents& contents_;
  std::deque<std::pair<fs::path, int>> waiting_;  // With their levels, the nearest first.
  std::set<fs::path> seen_;
  bool found_ = false;
};

void add_missing_folders(Contents& contents) {
  std::set<std::string> known;
  for (const fs::path& folder : contents.process_folders) known.insert(folder.filename());
  for (const JobStatus& status : contents.statuses) {
    for (const auto& [name, is_over] : status.folders) {
      if (known.insert(name).second)
        contents.unread.push_back(
            fmt::format("the folder {} is missing from the trace", printable(name)));
    }
  }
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
      throw std::runtime_error(fmt::format("{} is {}, and a trace is a directory{}", path,
                                           is_archive(path) ? "an archive" : "a file",
                                           is_archive(path) ? ": unpack it first" : ""));
    }
    if (fs::exists(fs::path(path) / format::kRecordsFile, error) &&
        fs::exists(fs::path(path) / ".." / format::kRunIdFile, error)) {
      add_symbols_beside(path, contents);
    }
    if (Search(contents).run(path)) continue;
    if (!contents.unread.empty()) throw std::runtime_error(contents.unread.back());
    throw std::runtime_error(fmt::format("{} is not a trace: {}", path,
                                         fs::is_empty(path, error)
                                             ? "the directory is empty"
                                             : "it has no run-id file and no folder of a process"));
  }
  if (contents.unread.empty()) add_missing_folders(contents);
  return contents;
}

std::vector<std::vector<std::string>> group_by_run(const std::vector<std::string>& paths) {
  std::map<std::string, std::vector<std::string>> runs;
  for (const std::string& path : paths) {
    try {
      std::set<fs::path> traces;
      const std::vector<fs::path> folders = list_traces({path}).process_folders;
      for (const fs::path& folder : folders) {
        const fs::path trace = folder == path ? folder : folder.parent_path();
        if (!traces.insert(trace).second) continue;
        std::error_code ignored;
        std::string id;
        if (fs::is_regular_file(trace / format::kRunIdFile, ignored))
          std::getline(std::ifstream(trace / format::kRunIdFile), id);
        runs[id.empty() ? '/' + folder.parent_path().string() : id].push_back(trace);
      }
      if (folders.empty()) runs['/' + path] = {path};
    } catch (const std::runtime_error&) {
      runs['/' + path] = {path};
    }
  }
  std::vector<std::vector<std::string>> groups;
  groups.reserve(runs.size());
  for (auto& [id, traces] : runs) groups.push_back(std::move(traces));
  return groups;
}

}  // namespace vramtrace::trace
