// vramtrace keepers
#pragma once

#include <string>
#include <vector>

namespace vramtrace {

struct KeepersOptions {
  std::vector<std::string> traces;
  bool json = false;
  std::string timeout = "10s";
  std::vector<std::string> user_code;
};

// Returns 1 when no process has a census.
int keepers_command(const KeepersOptions& options);

}  // namespace vramtrace
