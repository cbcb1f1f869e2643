// A file that is written piece by piece, and takes the place of an older one only once it is whole.
#pragma once

#include <string>
#include <string_view>

struct gzFile_s;

namespace vramtrace {

// Everything throws std::runtime_error, with the path and the cause.
class OutputFile {
 public:
  // "-" is standard output.
  OutputFile(std::string path, bool gzipped);
  // To a copy of the descriptor.
  explicit OutputFile(int descriptor);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  void finish();

 private:
  void start(int descriptor, bool gzipped);
  [[noreturn]] void fail() const;

  std::string path_;
  std::string draft_;  // Empty when `path_` itself is written, as for a pipe.
  gzFile_s* file_ = nullptr;
};

}  // namespace vramtrace
