// vramtrace diff
#pragma once

#include <string>
#include <vector>

namespace vramtrace {

struct DiffOptions {
  std::string before;
  std::string after;
  bool json = false;
  std::vector<std::string> user_code;
};

int diff_command(const DiffOptions& options);

}  // namespace vramtrace
