// The machine that the analyzer runs on.
#pragma once

#include <cstdint>
#include <string>

namespace vramtrace {

uint64_t unix_now_ns();

// As the recorder names it.
std::string this_host();

// False for a process of another host, where it cannot be known.
bool is_gone(const std::string& host, uint64_t pid);

}  // namespace vramtrace
