// Keeps a trial from changing the user's files. simulator/guard/ gives the job a view in which its
// changes seem to be made. Where the kernel can, it refuses whatever gets past that.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "analyzer/cli/launch/launch.h"

namespace vramtrace {

class FileGuard {
 public:
  // `own` is a folder of vramtrace's, with no links in its path. A trial may write there, and in
  // the `allowed` folders. Throws std::invalid_argument when one of those is none.
  FileGuard(const std::filesystem::path& own, const std::vector<std::string>& allowed);

  // Comes after any other library in LD_PRELOAD has been added.
  void add_variables(Variables& variables) const;
  // Forgets what the last trial wrote, but for byte code and downloads.
  void reset() const;
  // For the child that is about to become the job.
  void confine() const;

 private:
  void clear(const std::filesystem::path& folder, const std::string& seen_as) const;

  std::string folder_;
  std::vector<std::string> unguarded_;
  std::vector<std::string> downloads_;
};

}  // namespace vramtrace
