#include "analyzer/cli/client_variables.h"

#include <unistd.h>

#include <cstdlib>

namespace vramtrace {

namespace {

std::string value_for_job(const Variables& variables, const char* name) {
  if (variables.contains(name)) return variables.at(name);
  const char* inherited = std::getenv(name);
  return inherited != nullptr ? inherited : "";
}

}  // namespace

void add_client_variables(Variables& variables) {
  // Triton looks for the driver on disk.
  variables["TRITON_LIBCUDA_PATH"] = installed_file("vramtrace/simulator");
  // Inductor chooses kernels by timing them, and a real run must not find the simulated winners.
  if (value_for_job(variables, "TORCHINDUCTOR_CACHE_DIR").empty()) {
    const std::string temporary = value_for_job(variables, "TMPDIR");
    variables["TORCHINDUCTOR_CACHE_DIR"] = (temporary.empty() ? "/tmp" : temporary) +
                                           "/torchinductor_simulated_" + std::to_string(getuid());
  }

  // JAX finds the simulator's plugin on Python's path. It goes last, so that it hides nothing.
  const std::string path = value_for_job(variables, "PYTHONPATH");
  variables["PYTHONPATH"] =
      path + (path.empty() ? "" : ":") + installed_file("vramtrace/simulator/python");

  // XLA compiles dozens of kernels for each product and times them, which takes minutes and means
  // nothing here. The user's own flags come later, and win. A value with no dash names a file.
  const std::string flags = value_for_job(variables, "XLA_FLAGS");
  const size_t first = flags.find_first_not_of(" \t\n");
  if (first == std::string::npos || flags[first] == '-')
    variables["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 " + flags;
  // A real run must not find kernels on disk that were chosen on the simulator.
  variables["JAX_ENABLE_COMPILATION_CACHE"] = "false";
}

}  // namespace vramtrace
