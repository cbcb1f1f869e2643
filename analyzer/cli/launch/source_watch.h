// Keeps the user's source files as the job read them: people edit a script for the next experiment
// while this one runs.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "analyzer/cli/launch/launch.h"
#include "analyzer/symbols/source_file.h"

namespace vramtrace {

class SourceWatch {
 public:
  // Reads the files that the command names.
  explicit SourceWatch(const Command& command);
  ~SourceWatch() { stop(); }
  SourceWatch(const SourceWatch&) = delete;
  SourceWatch& operator=(const SourceWatch&) = delete;

  // From now on a thread also reads those that this host's processes name in the trace.
  void start(const std::string& trace);
  symbols::SourceFiles finish();

 private:
  void stop();
  void keep(const std::string& path);
  void confirm_files();
  void keep_files_named_in(const std::string& trace);

  symbols::SourceFiles files_;
  size_t bytes_ = 0;
  std::map<std::string, uintmax_t> records_bytes_;  // By process, when they were last read.
  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace vramtrace
