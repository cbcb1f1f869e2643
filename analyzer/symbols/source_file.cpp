#include "analyzer/symbols/source_file.h"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <utility>

#include "analyzer/base/strings.h"

namespace vramtrace::symbols {

namespace {

constexpr size_t kMaxSourceFileBytes = size_t{8} << 20;
constexpr size_t kMaxLineBytes = 500;

// A trace from elsewhere must not get a private file, such as a key, quoted in a report.
bool is_source_code(const std::string& path, std::istream& file) {
  const std::string extension = std::filesystem::path(path).extension();
  if (is_any(extension, {".py",  ".pyw", ".pyx", ".cu", ".cuh", ".c",   ".cc",  ".cpp", ".cxx",
                         ".c++", ".C",   ".h",   ".hh", ".hpp", ".hxx", ".inl", ".ipp", ".tcc",
                         ".inc", ".rs",  ".go",  ".f",  ".f90", ".F90", ".cuf", ".jl"})) {
    return true;
  }
  const bool is_script = file.get() == '#' && file.get() == '!';
  file.seekg(0);
  return is_script;
}

// Follows Python's indentation, one line at a time.
class Outline {
 public:
  uint32_t header_of(std::string_view line) {
    ++number_;
    const size_t indent = line.find_first_not_of(" \t\r");
    const std::string_view text = trim(line);
    const bool counts = !text.empty() && !starts_with_any(text, {"#", ")", "]", "}"});
    while (counts && !open_.empty() && open_.back().first >= indent) open_.pop_back();
    const uint32_t header = open_.empty() ? 0 : open_.back().second;
    if (starts_with_any(text, {"def ", "async def ", "class "}))
      open_.emplace_back(indent, number_);
    return header;
  }

 private:
  uint32_t number_ = 0;
  std::vector<std::pair<size_t, uint32_t>> open_;  // Indentations and lines.
};

uint64_t nanoseconds_of(const timespec& time) {
  return time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace

std::optional<SourceFile> read_source_file(const std::string& path, bool may_be_edited) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  SourceFile source{
      .bytes = static_cast<uint64_t>(status.st_size),
      .changed_ns = nanoseconds_of(status.st_ctim),
      .age = {.since_ns = nanoseconds_of(may_be_edited ? status.st_ctim : status.st_mtim)}};
  if (source.bytes == 0 || source.bytes > kMaxSourceFileBytes) return std::nullopt;
  std::ifstream file(path);
  if (!is_source_code(path, file)) return std::nullopt;
  Outline outline;
  for (std::string line; std::getline(file, line);) {
    if (source.lines.empty() && line.starts_with("\uFEFF")) line.erase(0, 3);
    source.lines.emplace_back(trim(line).substr(0, kMaxLineBytes));
    source.headers.push_back(outline.header_of(line));
  }
  return is_unchanged(path, source) ? std::optional(std::move(source)) : std::nullopt;
}

bool is_unchanged(const std::string& path, const SourceFile& file) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && nanoseconds_of(status.st_ctim) == file.changed_ns &&
         std::cmp_equal(status.st_size, file.bytes);
}

}  // namespace vramtrace::symbols
