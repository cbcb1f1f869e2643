// Which directory a run may write to.
#pragma once

#include <string>

namespace vramtrace {

struct OutputDirectory {
  std::string directory;  // Empty when none can be written.
  std::string failure;    // Then, why.
};

// `output` is empty for the default. Throws std::runtime_error when it holds another run.
OutputDirectory claim_directory(const std::string& output, const std::string& run_id);

// After a job that recorded nothing, so that the next attempt may have the directory.
void give_up_unused_directory(const std::string& directory);

}  // namespace vramtrace
