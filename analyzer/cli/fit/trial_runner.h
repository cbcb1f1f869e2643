// Runs the job once on simulated GPUs, recorded and with its files guarded, until it has made its
// steps.
#pragma once

#include <filesystem>
#include <functional>

#include "analyzer/analyses/trial.h"
#include "analyzer/cli/fit/file_guard.h"
#include "analyzer/cli/launch/temporary_folder.h"
#include "analyzer/cli/simulate.h"

namespace vramtrace {

class TrialRunner {
 public:
  // `passes` is for a job that only calls its models: see preload/trial/.
  TrialRunner(uint32_t steps, uint32_t passes, const std::vector<std::string>& allowed_folders);

  // Throws Interruption. The trial's job may be read for as long as this object lasts.
  Trial run(const Command& command, SimulateOptions machine,
            const std::function<void(uint32_t steps)>& show_progress);

 private:
  Variables variables_for(const Simulation& simulation, const std::filesystem::path& folder) const;

  uint32_t steps_;
  uint32_t passes_;
  TemporaryFolder own_;
  std::filesystem::path path_;
  FileGuard guard_;
  Variables recording_;
  int count_ = 0;
};

}  // namespace vramtrace
