#include "analyzer/frameworks/ray.h"

#include <sstream>

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

// A worker replaces its command with "ray::Class.method", "ray::function" or "ray::IDLE".
constexpr std::string_view kRayTitle = "ray::";
constexpr size_t kLongestWorkerName = 40;

}  // namespace

bool is_ray_worker(const std::vector<std::string>& command) {
  return !command.empty() && command.front().starts_with(kRayTitle);
}

std::string ray_worker_name(const std::vector<std::string>& command) {
  if (!is_ray_worker(command)) return "";
  std::string name = command.front().substr(kRayTitle.size());
  name = name.substr(0, name.find_first_of(".( "));
  return name.starts_with("IDLE") || name.size() > kLongestWorkerName ? "" : name;
}

bool starts_ray_node(const std::vector<std::string>& command) {
  std::istringstream words(join(command, " "));
  bool starts = false;
  bool blocks = false;
  for (std::string last, word; words >> word; last = word) {
    starts |= file_name(last) == "ray" && word == "start";
    blocks |= starts && word == "--block";
  }
  return blocks;
}

}  // namespace vramtrace
