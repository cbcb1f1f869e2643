// Secrets that show by themselves.
#pragma once

#include <string>
#include <string_view>

namespace vramtrace::secrets {

// Tokens, and the logins, signatures and webhooks of URLs.
void mask_shapes(std::string& text);

// It has a long run of letters mixed with digits, which names seldom do.
bool looks_random(std::string_view value);

}  // namespace vramtrace::secrets
