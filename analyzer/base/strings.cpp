#include "analyzer/base/strings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8proc.h>

#include <cctype>
#include <charconv>
#include <sstream>

#include "proto/format.h"

namespace vramtrace {

namespace {

// The C0 and C1 controls, and the marks that make a terminal show text in another order.
bool is_control(int32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

Character first_character(std::string_view text) {
  int32_t code = -1;
  const auto bytes =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  if (bytes <= 0 || is_control(code)) return {};
  return {static_cast<size_t>(bytes), static_cast<size_t>(utf8proc_charwidth(code)), true};
}

std::string printable(std::string_view text) {
  text = text.substr(0, format::kMaxStringBytes);
  std::string clean;
  clean.reserve(text.size());
  while (!text.empty()) {
    const Character first = first_character(text);
    if (first.is_printable) {
      clean += text.substr(0, first.bytes);
    } else {
      clean += text.front() == '\t' ? " " : "\uFFFD";
    }
    text.remove_prefix(first.bytes);
  }
  return clean;
}

std::string path_for_shell(std::string_view path) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) != 0 ||
           contains("_-+.,/:@%", std::string(1, static_cast<char>(byte)));
  };
  std::string word = fmt::format("{}{}", path.starts_with('-') ? "./" : "", path);
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  // Inside $'...', bash and zsh take escapes for what a terminal cannot show.
  const bool has_escapes = printable(word) != word;
  std::string quoted = has_escapes ? "$'" : "'";
  for (const char byte : word) {
    if (has_escapes && !is_plain(byte)) {
      quoted += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    } else {
      quoted += byte == '\'' ? "'\\''" : std::string(1, byte);
    }
  }
  return quoted + "'";
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n\f";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string> split_at_commas(const std::string& list) {
  std::vector<std::string> parts;
  std::istringstream stream(list);
  for (std::string part; std::getline(stream, part, ',');) parts.emplace_back(trim(part));
  return parts;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::optional<uint32_t> whole_number(std::string_view text) {
  uint32_t value = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || rest != text.end()) return std::nullopt;
  return value;
}

}  // namespace vramtrace
