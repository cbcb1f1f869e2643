// Who this process is, and where its files go.
#pragma once

#include <string>

#include "proto/identity.h"

namespace vramtrace::preload {

Identity describe_process();

struct ProcessFolder {
  std::string path;
  // Set when the chosen directory belongs to another run, so a neighbouring one was used.
  std::string complaint;
};

// Throws std::runtime_error with the path and the cause.
ProcessFolder create_process_folder(const Identity& process);

}  // namespace vramtrace::preload
