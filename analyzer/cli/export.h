// vramtrace export
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace vramtrace {

struct ExportOptions {
  std::vector<std::string> traces;
  std::string format;
  std::string output;
  std::optional<unsigned> rank;
  std::optional<unsigned> pid;
  std::optional<std::string> from;
  std::optional<std::string> to;
  std::vector<std::string> user_code;
  bool redact = false;
  bool no_events = false;
};

int export_command(const ExportOptions& options);

}  // namespace vramtrace
