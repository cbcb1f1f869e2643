// Whether the name of an option, a variable or a header says that its value is a secret.
#pragma once

#include <string_view>

namespace vramtrace::secrets {

enum class Secrecy {
  kNone,
  kIfRandom,  // Such as --comet_key, which might be like --text_key.
  kCertain,
};

// In code a bare `key` or `token` is mostly a dictionary's or a tokenizer's.
Secrecy secrecy_of(std::string_view name, bool is_code);

}  // namespace vramtrace::secrets
