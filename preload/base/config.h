// The recorder's settings, read from the environment as the process starts.
#pragma once

#include <cstdint>
#include <string>

#include "proto/settings.h"

namespace vramtrace::preload {

struct Config {
  std::string output;  // Absolute.
  std::string run_id;
  uint64_t exec_unix_ns = 0;
  std::string start_directory;
  uint64_t max_size = settings::kDefaultMaxSize;
  bool native = false;
  bool cupti = false;
  bool keepers = false;
  bool simulated = false;
  std::string complaint;  // About a setting that was replaced by its default.
};

// The first call also exports the run id and the directory, so that children join this trace.
const Config& config();

// True unless the variable is unset, empty, "0", "false", "no" or "off".
bool switched_on(const char* variable);

}  // namespace vramtrace::preload
