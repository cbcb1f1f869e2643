#include "analyzer/cli/simulate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "analyzer/cli/arguments.h"
#include "analyzer/cli/client_variables.h"
#include "proto/format.h"
#include "proto/settings.h"

namespace vramtrace {

namespace {

constexpr const char* kState = "VRAMTRACE_SIM_STATE";

}  // namespace

std::vector<uint64_t> memory_of(const SimulateOptions& options) {
  std::vector<uint64_t> sizes = {options.gpus.type.total_mib << 20};
  if (options.memory) sizes = sizes_argument("--memory", *options.memory);
  const size_t gpus = options.gpus.count.value_or(sizes.size());
  if (gpus > format::kMaxDevices) {
    throw std::invalid_argument(
        fmt::format("cannot simulate {} GPUs: give 1 to {}", gpus, format::kMaxDevices));
  }
  if (sizes.size() != 1 && sizes.size() != gpus) {
    throw std::invalid_argument(fmt::format(
        "--memory lists {} sizes for {} GPUs: give one size, or one for each", sizes.size(), gpus));
  }
  if (std::ranges::min(sizes) == 0)
    throw std::invalid_argument("--memory: a GPU needs more than 0 bytes");
  sizes.resize(gpus, uint64_t{sizes.front()});
  return sizes;
}

Simulation::Simulation(const SimulateOptions& options) {
  const GpuType& type = options.gpus.type;
  variables_[settings::kSimulatedMemory] = fmt::format("{}", fmt::join(memory_of(options), ","));
  variables_["VRAMTRACE_SIM_TYPE"] = type.name;
  variables_["VRAMTRACE_SIM_CAPABILITY"] = std::to_string(type.capability);
  variables_["VRAMTRACE_SIM_PROCESSORS"] = std::to_string(type.processors);
  variables_["VRAMTRACE_SIM_CONTEXT_SIZE"] =
      std::to_string(options.context_size ? size_argument("--context-size", *options.context_size)
                                          : type.context_mib << 20);
  variables_["VRAMTRACE_SIM_KERNEL_TIME"] =
      std::to_string(time_argument("--kernel-time", options.kernel_time));
  variables_["LD_AUDIT"] = with_library("LD_AUDIT", "vramtrace/simulator/libvramtrace-audit.so");
  // Under LD_AUDIT, the thread-local storage of preloaded libraries comes out of a reserve that is
  // too small for jemalloc.
  variables_["GLIBC_TUNABLES"] =
      with_default("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=8192");
  add_client_variables(variables_);

  // Jobs that are given one state directory share the same GPUs.
  const char* shared = std::getenv(kState);
  if (!options.state && shared != nullptr && *shared != '\0') return;
  variables_[kState] = options.state ? *options.state : own_state_.emplace("vramtrace-sim").path();
}

int simulate_command(const SimulateOptions& options, const Command& command) {
  const Ending ending = launch(command, Simulation(options).variables());
  std::signal(SIGPIPE, SIG_IGN);  // A closed pipe must not replace the job's status.
  tell_of_signal(ending);
  return end_like(ending);
}

}  // namespace vramtrace
