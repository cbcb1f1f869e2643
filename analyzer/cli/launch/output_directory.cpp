#include "analyzer/cli/launch/output_directory.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "analyzer/base/strings.h"
#include "analyzer/cli/output.h"
#include "analyzer/trace/directory.h"
#include "proto/format.h"
#include "proto/settings.h"

namespace vramtrace {

namespace {

// Nobody is there to choose another directory, and a refusal would lose the job's place.
bool was_requeued() {
  const char* count = std::getenv("SLURM_RESTART_COUNT");
  return count != nullptr && whole_number(count).value_or(0) > 0;
}

}  // namespace

OutputDirectory claim_directory(const std::string& output, const std::string& run_id) {
  std::string directory = output;
  const char* inherited = std::getenv(settings::kOutput);
  if (directory.empty() && inherited != nullptr) directory = inherited;
  if (directory.empty()) directory = settings::default_trace_directory(run_id);
  while (directory.size() > 1 && directory.back() == '/') directory.pop_back();
  std::string owner;
  try {
    owner = settings::claim_trace_directory(directory, run_id);
    if (owner != run_id && was_requeued()) {
      print_error(
          fmt::format("{0} holds another run, so this one goes to {0}-{1}", directory, run_id));
      directory += "-" + run_id;
      owner = settings::claim_trace_directory(directory, run_id);
    }
  } catch (const std::runtime_error& error) {
    return {.failure = error.what()};
  }
  if (owner != run_id) {
    throw std::runtime_error(
        fmt::format("{} already holds an earlier run (id {}). Give -o another directory, or set "
                    "{} to that id in every launcher of one job.",
                    directory, owner, settings::kRunId));
  }
  std::error_code ignored;
  std::filesystem::remove(std::filesystem::path(directory) / trace::kUnusedFile, ignored);
  return {.directory = directory};
}

void give_up_unused_directory(const std::string& directory) {
  if (!settings::shared_run_id().empty()) return;  // Other launchers may yet write there.
  const std::filesystem::path path = directory;
  std::error_code ignored;
  std::filesystem::rename(path / format::kRunIdFile, path / trace::kUnusedFile, ignored);
}

}  // namespace vramtrace
