// Replaces tokens, keys and passwords with "***". It goes by their shape, and by the name that they
// are given to, so it is a best effort.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace vramtrace {

std::vector<std::string> mask_secrets(std::vector<std::string> command);

// A name's value is masked only where it is a string's text.
std::string mask_secrets_in_code(std::string_view line);

}  // namespace vramtrace
