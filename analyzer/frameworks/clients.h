// Frameworks other than PyTorch that call CUDA for the user, who needs advice in their terms.
#pragma once

#include <string_view>

#include "analyzer/symbols/site.h"

namespace vramtrace {

struct Client {
  std::string_view fix_for_leak;
  // Why it opens a context that no line asked for. Empty if it follows the thread's device.
  std::string_view opens_contexts;
  // How to keep it on one GPU. {device} is the GPU's number, and {hide} the way to hide the others.
  std::string_view fix_for_context;
};

// The one through which the user's innermost Python line, or a native program, reached CUDA.
const Client* client_in(const Sites& sites);

// Whether this is the path of one of JAX's native libraries.
bool is_jax_library(std::string_view path);

}  // namespace vramtrace
