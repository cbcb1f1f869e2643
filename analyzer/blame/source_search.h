// Finds statements that call no CUDA function, and so are on no stack, in the user's source.
#pragma once

#include <functional>
#include <string_view>

#include "analyzer/blame/code.h"

namespace vramtrace {

// The last line that matches, less its comment, in the user's Python files on `stack`; or null.
const Site* find_statement(Code& code, const Sites& stack,
                           const std::function<bool(std::string_view)>& matches);

}  // namespace vramtrace
