// Text that came from a job, a trace or a user.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace vramtrace {

// A control character, and what is not UTF-8, goes one byte at a time.
struct Character {
  size_t bytes = 1;
  size_t columns = 0;
  bool is_printable = false;
};
Character first_character(std::string_view text);

// Valid UTF-8 with no control characters, at most format::kMaxStringBytes of the input. Anything
// else becomes U+FFFD, and a tab a space. The reader passes every string of a trace through this.
std::string printable(std::string_view text);

// As it is typed in a command: quoted if need be, and never taken for an option.
std::string path_for_shell(std::string_view path);

std::string_view trim(std::string_view text);

// Each part is trimmed.
std::vector<std::string> split_at_commas(const std::string& list);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Nothing unless all of the text is digits.
std::optional<uint32_t> whole_number(std::string_view text);

inline std::string_view file_name(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

using Words = std::initializer_list<std::string_view>;

inline bool contains_any(std::string_view text, Words parts) {
  return std::ranges::any_of(parts, [&](auto part) { return contains(text, part); });
}

inline bool starts_with_any(std::string_view text, Words starts) {
  return std::ranges::any_of(starts, [&](auto start) { return text.starts_with(start); });
}

inline bool is_any(std::string_view text, Words words) {
  return std::ranges::find(words, text) != words.end();
}

}  // namespace vramtrace
