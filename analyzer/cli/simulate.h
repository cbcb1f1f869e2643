// vramtrace simulate
#pragma once

#include <optional>
#include <string>

#include "analyzer/cli/gpu_types.h"
#include "analyzer/cli/launch/launch.h"
#include "analyzer/cli/launch/temporary_folder.h"

namespace vramtrace {

struct SimulateOptions {
  GpuChoice gpus;  // By default, as many as `memory` lists.
  // These two replace the type's own.
  std::optional<std::string> memory;
  std::optional<std::string> context_size;
  std::string kernel_time = "10us";
  std::optional<std::string> state;  // A directory. By default the user's, or else a new one.
};

// The bytes of each GPU. Throws std::invalid_argument.
std::vector<uint64_t> memory_of(const SimulateOptions& options);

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
