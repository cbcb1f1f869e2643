#include "analyzer/reports/export/output_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace vramtrace {

OutputFile::OutputFile(std::string path, bool gzipped) : path_(std::move(path)) {
  int descriptor = -1;
  struct stat status = {};
  if (path_ == "-") {
    descriptor = dup(STDOUT_FILENO);
  } else if (lstat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    descriptor = open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666);
  } else {
    draft_ = fmt::format("{}.{}.partial", path_, getpid());
    const mode_t mode = S_ISREG(status.st_mode) ? status.st_mode & 0777 : 0666;
    descriptor = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL, mode);
  }
  start(descriptor, gzipped);
}

OutputFile::OutputFile(int descriptor) : path_("-") { start(dup(descriptor), false); }

void OutputFile::start(int descriptor, bool gzipped) {
  if (descriptor < 0) fail();
  file_ = gzdopen(descriptor, gzipped ? "wb1" : "wbT");
  if (file_ == nullptr) throw std::bad_alloc();
  gzbuffer(file_, 1 << 18);
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) gzclose(file_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  if (gzfwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail();
}

void OutputFile::finish() {
  if (gzclose(std::exchange(file_, nullptr)) != Z_OK) fail();
  if (!draft_.empty() && std::rename(draft_.c_str(), path_.c_str()) != 0) fail();
  draft_.clear();
}

void OutputFile::fail() const {
  throw std::runtime_error(fmt::format("cannot write {}: {}", path_ == "-" ? "the output" : path_,
                                       std::strerror(errno)));
}

}  // namespace vramtrace
