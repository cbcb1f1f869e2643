#include "analyzer/base/text_file.h"

#include <fmt/core.h>
#include <iconv.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <sstream>
#include <stdexcept>

#include "analyzer/base/strings.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxTextFileBytes = size_t{1} << 20;

[[noreturn]] void refuse_text_file(const std::string& path, const std::string& cause) {
  throw std::runtime_error(fmt::format("cannot read {}: {}", path, cause));
}

// It may be a pipe, as from the shell's <(...), and so has no size to ask for.
std::string read_bytes(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) refuse_text_file(path, std::strerror(errno));
  std::string bytes(kMaxTextFileBytes + 1, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (std::ferror(file.get()) != 0) refuse_text_file(path, std::strerror(errno));
  if (bytes.size() > kMaxTextFileBytes) refuse_text_file(path, "it is over 1 MiB");
  return bytes;
}

// Windows PowerShell's > writes UTF-16.
std::string from_utf16(const std::string& path, std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1)
    refuse_text_file(path, "it is UTF-16; save it as UTF-8");
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread > 0) refuse_text_file(path, "it is not valid UTF-16; save it as UTF-8");
  text.resize(text.size() - room);
  return text;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace

std::vector<std::string> read_text_lines(const std::string& path) {
  std::string text = read_bytes(path);
  if (starts_with_any(text, {"\xFF\xFE", "\xFE\xFF"})) text = from_utf16(path, text);
  if (text.find('\0') != std::string::npos)
    refuse_text_file(path, "it is not text; save it as UTF-8");
  for (const auto& [from, to] : {std::pair("\uFEFF", ""),
                                 {"\u200B", ""},
                                 {"\u00A0", " "},
                                 {"\x1A", ""},
                                 {"\r\n", "\n"},
                                 {"\r", "\n"}}) {
    text = replaced(text, from, to);
  }
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

}  // namespace vramtrace
