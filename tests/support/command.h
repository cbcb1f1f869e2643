// Runs programs for tests, in scratch folders.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace vramtrace::test {

using Arguments = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

struct Result {
  int status = 0;  // As a shell gives it: 128 + N after signal N.
  std::string out;
  std::string err;
};

// A temporary folder that goes away with the object.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }

  // Runs a command here, with `environment` added to the test's own.
  Result run(const Arguments& command, const Environment& environment = {}) const;
  // Writes a file here and returns its path.
  std::string write(const std::string& name, const std::string& text) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

std::string source_path(const std::string& relative);
std::string build_path(const std::string& relative);
std::string cache_path(const std::string& relative);
inline std::string vramtrace() { return build_path("bin/vramtrace"); }

// A Python with PyTorch for CUDA. Throws when it is missing, so the test fails and never skips.
std::string torch_python();

// The scripts took the packages from conda-forge. Only then may a test skip for want of a tool.
bool built_with_conda();

Arguments operator+(Arguments left, const Arguments& right);

}  // namespace vramtrace::test
