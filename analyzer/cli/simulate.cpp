#include "analyzer/cli/simulate.h"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>

#include "analyzer/cli/arguments.h"
#include "analyzer/cli/client_variables.h"
#include "proto/format.h"
#include "proto/settings.h"

namespace vramtrace {

namespace {

constexpr const char* kState = "VRAMTRACE_SIM_STATE";

std::string memory_list(const SimulateOptions& options) {
  std::vector<uint64_t> sizes = sizes_argument("--memory", options.memory);
  const size_t gpus = options.gpus.value_or(sizes.size());
  if (gpus < 1 || gpus > format::kMaxDevices) {
    throw std::invalid_argument(
        fmt::format("cannot simulate {} GPUs: give 1 to {}", gpus, format::kMaxDevices));
  }
  if (sizes.size() != 1 && sizes.size() != gpus) {
    throw std::invalid_argument(fmt::format(
        "--memory lists {} sizes for {} GPUs: give one size, or one for each", sizes.size(), gpus));
  }
  std::string list;
  for (size_t gpu = 0; gpu < gpus; ++gpu) {
    const uint64_t size = sizes[gpu % sizes.size()];
    if (size == 0) throw std::invalid_argument("--memory: a GPU needs more than 0 bytes");
    list += fmt::format("{}{}", gpu > 0 ? "," : "", size);
  }
  return list;
}

}  // namespace

Simulation::Simulation(const SimulateOptions& options) {
  variables_[settings::kSimulatedMemory] = memory_list(options);
  variables_["VRAMTRACE_SIM_CONTEXT_SIZE"] =
      std::to_string(size_argument("--context-size", options.context_size));
  variables_["VRAMTRACE_SIM_KERNEL_TIME"] =
      std::to_string(time_argument("--kernel-time", options.kernel_time));
  variables_["LD_AUDIT"] = with_library("LD_AUDIT", "vramtrace/simulator/libvramtrace-audit.so");
  // Under LD_AUDIT, the thread-local storage of preloaded libraries comes out of a reserve that is
  // too small for jemalloc. The user's own setting comes later, and wins.
  const char* tunables = std::getenv("GLIBC_TUNABLES");
  variables_["GLIBC_TUNABLES"] =
      fmt::format("glibc.rtld.optional_static_tls=8192{}{}", tunables != nullptr ? ":" : "",
                  tunables != nullptr ? tunables : "");
  add_client_variables(variables_);

  // Jobs that are given one state directory share the same GPUs.
  const char* shared = std::getenv(kState);
  if (shared != nullptr && *shared != '\0') return;
  variables_[kState] = own_state_.emplace("vramtrace-sim").path();
}

int simulate_command(const SimulateOptions& options, const Command& command) {
  const Simulation simulation(options);
  const Ending ending = launch(command, simulation.variables());
  std::signal(SIGPIPE, SIG_IGN);  // A closed pipe must not replace the job's status.
  tell_of_signal(ending);
  return ending.status;
}

}  // namespace vramtrace
