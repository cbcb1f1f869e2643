// Which process wrote a trace: pb::Process, whose fields these are, in order.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace vramtrace {

struct Identity {
  std::string run_id;
  std::string host;
  uint32_t pid = 0;
  uint32_t parent_pid = 0;
  uint64_t start_unix_ns = 0;
  std::vector<std::string> command;
  std::string directory;
  bool simulated = false;
  bool native_tensor_stacks = false;
  uint64_t max_size = 0;
  uint64_t exec_unix_ns = 0;
};

}  // namespace vramtrace
