#include "preload/base/config.h"

#include <strings.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "preload/base/clock.h"
#include "preload/base/modules.h"
#include "proto/quantity.h"

namespace vramtrace::preload {

namespace {

// bash defines a setenv of its own, which does not work before its main.
void export_variable(const char* name, const std::string& value) {
  const char* current = std::getenv(name);
  if (current != nullptr && value == current) return;
  NextSymbol("setenv").get<decltype(&setenv)>()(name, value.c_str(), 1);
}

void read_max_size(Config& config) {
  const char* text = std::getenv(settings::kMaxSize);
  if (text == nullptr || *text == '\0') return;
  try {
    const uint64_t size = parse_size(text);
    if (size < settings::kLeastMaxSize) throw std::invalid_argument("the least size is 1 MiB");
    config.max_size = size;
  } catch (const std::invalid_argument& error) {
    config.complaint = std::string(settings::kMaxSize) + ": " + error.what() + ". Using 1 GiB";
  }
}

Config read_config() {
  Config config;
  config.exec_unix_ns = read_clock(CLOCK_REALTIME);
  const std::unique_ptr<char, void (*)(void*)> directory(getcwd(nullptr, 0), std::free);
  if (directory) config.start_directory = directory.get();
  config.run_id = settings::choose_run_id();
  const char* output = std::getenv(settings::kOutput);
  config.output = output != nullptr && *output != '\0'
                      ? output
                      : settings::default_trace_directory(config.run_id);
  if (config.output[0] != '/' && directory) {
    config.output = config.start_directory + "/" + config.output;
  }
  while (config.output.size() > 1 && config.output.back() == '/') config.output.pop_back();
  read_max_size(config);
  config.native = switched_on(settings::kNative);
  config.cupti = switched_on(settings::kCupti);
  config.keepers = switched_on(settings::kKeepers);
  config.simulated = std::getenv(settings::kSimulatedMemory) != nullptr;

  export_variable(settings::kRunId, config.run_id);
  export_variable(settings::kOutput, config.output);
  return config;
}

}  // namespace

const Config& config() {
  // Never destroyed, like all of the recorder's state: CUDA is called from static destructors.
  static const Config& instance = *new Config(read_config());
  return instance;
}

bool switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return false;
  for (const char* off : {"", "0", "false", "no", "off"}) {
    if (strcasecmp(value, off) == 0) return false;
  }
  return true;
}

}  // namespace vramtrace::preload
