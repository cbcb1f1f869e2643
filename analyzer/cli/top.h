// vramtrace top
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace vramtrace {

struct TopOptions {
  std::vector<std::string> traces;
  std::string interval = "1s";
  bool once = false;
  std::optional<std::string> prometheus;
  std::vector<std::string> user_code;
};

int top_command(const TopOptions& options);

}  // namespace vramtrace
