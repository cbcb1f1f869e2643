// How Ray's processes are told from others.
#pragma once

#include <string>
#include <vector>

namespace vramtrace {

// Its exit status says nothing of its work: it hands a task's exception to the driver and exits
// with 0, and exits with 1 when its actor is killed.
bool is_ray_worker(const std::vector<std::string>& command);

// "Class" or "name:Class" for an actor, and the function for a task. Empty for any other process.
std::string ray_worker_name(const std::vector<std::string>& command);

// `ray start --block`, also as part of a shell's command. It serves until it is stopped, and then
// exits with 1.
bool starts_ray_node(const std::vector<std::string>& command);

}  // namespace vramtrace
