#include "analyzer/base/host.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>

namespace vramtrace {

uint64_t unix_now_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string this_host() {
  utsname system = {};
  uname(&system);
  return system.nodename;
}

bool is_gone(const std::string& host, uint64_t pid) {
  if (host != this_host()) return false;
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat, '\0');
  // /proc may hide other users' processes.
  if (stat.empty()) return kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH;
  return stat.substr(stat.rfind(')') + 1).starts_with(" Z");
}

}  // namespace vramtrace
