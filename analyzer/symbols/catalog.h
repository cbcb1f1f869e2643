// The function names and source lines of a job: those stored in its trace, and else those of this
// machine's files. Nothing is read before it is asked for. Any thread may call.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analyzer/symbols/elf_file.h"
#include "analyzer/symbols/source_file.h"
#include "analyzer/trace/records.h"

namespace vramtrace::symbols {

// When a process can have read a source file, in Unix time.
struct Reading {
  uint64_t start_ns = 0;
  uint64_t done_ns = UINT64_MAX;  // Its code was running by then.
  // A file that is written in between was edited or generated. Nobody edits an installed one.
  bool may_be_edited = true;
};

class Catalog {
 public:
  // Takes what `save` wrote. A file that cannot be read becomes a warning.
  void load(const std::filesystem::path& path);
  // Writes all that was read from this machine's files, if anything. Throws std::runtime_error.
  void save(const std::filesystem::path& path) const;

  // These stand for this machine's files, unless they were gone before the job could read them.
  void add_earlier(SourceFiles files);

  // What called from `return_address`; never empty. Lines cost time in a large library, and a
  // missing file matters only where they are wanted.
  Functions functions_at(const trace::Module& module, uint64_t return_address, bool with_lines);

  // Trimmed, with secrets masked. Empty when the file cannot be read, or has changed since.
  std::string line_that_ran(const std::string& path, uint32_t number, const Reading& reading);
  // Likewise, for any line of a file that the above has been asked about.
  std::string source_line(const std::string& path, uint32_t number);
  // The numbers of the trimmed lines that match.
  std::vector<uint32_t> find_lines(const std::string& path,
                                   const std::function<bool(std::string_view)>& matches);
  // The line of the innermost def or class that a line of Python lies in, or 0 at the top level.
  std::optional<uint32_t> header_of(const std::string& path, uint32_t number);

  std::set<std::string> warnings() const;

 private:
  struct Binary {
    std::map<uint64_t, Functions> known;
    bool opened = false;
    std::unique_ptr<ElfFile> file;
  };
  struct Source {
    std::map<uint32_t, std::string> known;
    std::map<uint32_t, uint32_t> known_headers;
    bool stored = false;  // Then this machine's file may not be the job's, or no longer.
    bool opened = false;
    bool has_changed = false;  // Some process ran other text than this.
    Age age;
    std::vector<std::string> lines;
    std::vector<uint32_t> headers;  // For each of them.
  };

  void load_block(std::string_view message);
  void open(const trace::Module& module, Binary& binary, bool with_lines);
  Source& open(const std::string& path, const Reading& reading = {.may_be_edited = false});
  std::string line_of(Source& source, uint32_t number);

  mutable std::mutex mutex_;
  std::map<trace::Module, Binary> binaries_;
  std::map<std::string, Source> sources_;
  std::set<std::string> warnings_;
  SourceFiles earlier_;
  size_t source_bytes_ = 0;
  size_t stored_bytes_ = 0;
  bool has_news_ = false;
};

}  // namespace vramtrace::symbols
