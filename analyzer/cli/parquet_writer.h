// The Python process that turns export_tables's stream into Parquet files, with pyarrow.
#pragma once

#include <sys/types.h>

#include <string>

namespace vramtrace {

// Everything throws std::runtime_error, with the cause.
class ParquetWriter {
 public:
  // A Python that has pyarrow: that of vramtrace's own environment, or else one on the PATH.
  static std::string find_python();

  ParquetWriter(const std::string& python, std::string folder);
  // Without finish(), the writer keeps nothing.
  ~ParquetWriter();
  ParquetWriter(const ParquetWriter&) = delete;
  ParquetWriter& operator=(const ParquetWriter&) = delete;

  // Where to write the stream.
  int pipe() const { return pipe_; }
  // Once every copy of that is closed.
  void finish();

 private:
  std::string folder_;
  pid_t child_ = 0;
  int pipe_ = -1;
};

}  // namespace vramtrace
