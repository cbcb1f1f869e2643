// What frameworks need in their environment to find a simulated GPU.
#pragma once

#include "analyzer/cli/launch/launch.h"

namespace vramtrace {

// Lists such as PYTHONPATH keep what `variables`, or else the user's environment, has in them.
void add_client_variables(Variables& variables);

}  // namespace vramtrace
