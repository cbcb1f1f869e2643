// vramtrace simulate
#pragma once

#include <optional>
#include <string>

#include "analyzer/cli/launch/launch.h"
#include "analyzer/cli/launch/temporary_folder.h"

namespace vramtrace {

struct SimulateOptions {
  std::optional<unsigned> gpus;  // By default, as many as `memory` lists.
  std::string memory = "16GiB";
  std::string context_size = "343MiB";
  std::string kernel_time = "10us";
};

// A machine of simulated GPUs, which lasts as long as this object.
class Simulation {
 public:
  explicit Simulation(const SimulateOptions& options);

  // What puts a process on this machine.
  const Variables& variables() const { return variables_; }

 private:
  Variables variables_;
  std::optional<TemporaryFolder> own_state_;
};

int simulate_command(const SimulateOptions& options, const Command& command);

}  // namespace vramtrace
