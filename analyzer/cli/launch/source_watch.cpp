#include "analyzer/cli/launch/source_watch.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <set>

#include "analyzer/base/host.h"
#include "analyzer/frameworks/ownership.h"
#include "analyzer/trace/reader.h"
#include "proto/format.h"

namespace vramtrace {

namespace {

constexpr size_t kMostWatchedBytes = size_t{16} << 20;

}  // namespace

SourceWatch::SourceWatch(const Command& command) {
  for (const std::string& word : command) {
    std::error_code ignored;
    keep(std::filesystem::absolute(word, ignored).lexically_normal());
  }
}

void SourceWatch::start(const std::string& trace) {
  using std::chrono::milliseconds;
  const auto watch = [this, trace] {
    std::unique_lock lock(mutex_);
    // Ever more seldom: a thousand launchers may share one file server.
    for (milliseconds pause(100); !wake_.wait_for(lock, pause, [&] { return is_stopping_; });
         pause = std::min(pause * 5 / 4, milliseconds(60'000))) {
      try {
        keep_files_named_in(trace);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has only just begun.
      }
      confirm_files();
    }
  };
  try {
    if (!trace.empty()) thread_ = std::thread(watch);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): a change gets a warning.
  }
}

void SourceWatch::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

symbols::SourceFiles SourceWatch::finish() {
  stop();
  confirm_files();
  return std::move(files_);
}

void SourceWatch::keep(const std::string& path) {
  if (bytes_ > kMostWatchedBytes || files_.contains(path)) return;
  std::optional<symbols::SourceFile> file = symbols::read_source_file(path, true);
  if (!file) return;
  // A file server's clock may be ahead of this one.
  file->age = {std::min(file->changed_ns, unix_now_ns()), unix_now_ns()};
  bytes_ += file->bytes;
  files_.emplace(path, std::move(*file));
}

void SourceWatch::confirm_files() {
  for (auto& [path, file] : files_) {
    const uint64_t time_ns = unix_now_ns();
    if (symbols::is_unchanged(path, file)) file.age.until_ns = time_ns;
  }
}

void SourceWatch::keep_files_named_in(const std::string& trace) {
  const std::string prefix = this_host() + "-";
  for (const auto& folder : std::filesystem::directory_iterator(trace)) {
    if (!folder.path().filename().string().starts_with(prefix)) continue;
    std::error_code error;
    const uintmax_t bytes = std::filesystem::file_size(folder.path() / format::kRecordsFile, error);
    if (error || std::exchange(records_bytes_[folder.path()], bytes) == bytes) continue;
    const trace::Records records = trace::read_records(folder);
    std::set<uint32_t> names;
    for (const auto& [id, frame] : records.frames) {
      if (!frame.is_python() || !names.insert(frame.file).second) continue;
      const std::string path = records.path_of(records.strings[frame.file]);
      if (owner_of_python(path, {}, false) == Owner::kUser) keep(path);
    }
  }
}

}  // namespace vramtrace
