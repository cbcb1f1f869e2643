// The recorder runs in the job's locale, so <cctype> will not do.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

namespace vramtrace::secrets {

inline constexpr std::string_view kMask = "***";

inline bool is_upper(char byte) { return byte >= 'A' && byte <= 'Z'; }
inline bool is_lower(char byte) { return byte >= 'a' && byte <= 'z'; }
inline bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
inline bool is_alphanumeric(char byte) {
  return is_upper(byte) || is_lower(byte) || is_digit(byte);
}
inline bool is_in_word(char byte) { return is_alphanumeric(byte) || byte == '_' || byte == '-'; }
inline char to_lower(char byte) { return is_upper(byte) ? static_cast<char>(byte | 0x20) : byte; }

// Where the bytes that match end, from `at` on.
inline size_t skip(std::string_view text, size_t at, auto matches) {
  while (at < text.size() && matches(text[at])) ++at;
  return at;
}

inline size_t find_any(std::string_view text, size_t at, std::string_view bytes) {
  return std::min(text.find_first_of(bytes, at), text.size());
}

using Words = std::initializer_list<std::string_view>;

inline bool is_among(std::string_view word, Words words) {
  return std::ranges::find(words, word) != words.end();
}

// Returns where the mask ends.
inline size_t mask(std::string& text, size_t from, size_t to) {
  if (from >= to) return to;
  text.replace(from, to - from, kMask);
  return from + kMask.size();
}

}  // namespace vramtrace::secrets
