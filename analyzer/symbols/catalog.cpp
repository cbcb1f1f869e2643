#include "analyzer/symbols/catalog.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <fstream>
#include <stdexcept>
#include <utility>

#include "analyzer/base/strings.h"

namespace vramtrace::symbols {

namespace {

constexpr size_t kMaxSourceFileBytes = size_t{8} << 20;
constexpr size_t kMaxSourceBytes = size_t{64} << 20;
constexpr size_t kMaxLineBytes = 500;
// A job may write a module and then import it.
constexpr uint64_t kStartUpSeconds = 60;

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

}  // namespace

void Catalog::add_start_time(uint64_t unix_ns) {
  const std::lock_guard lock(mutex_);
  start_unix_ns_ = std::max(start_unix_ns_, unix_ns);
}

Functions Catalog::functions_at(const trace::Module& module, uint64_t return_address,
                                bool with_lines) {
  const std::lock_guard lock(mutex_);
  Binary& binary = binaries_[module];
  const auto known = binary.known.find(return_address);
  if (known != binary.known.end()) return known->second;
  if (!binary.opened) open(module, binary, with_lines);
  if (!binary.file) return {Function()};
  has_news_ = true;
  return binary.known[return_address] = binary.file->functions_at(return_address - 1);
}

void Catalog::open(const trace::Module& module, Binary& binary, bool with_lines) {
  binary.opened = true;
  if (!module.path.starts_with('/')) return;
  try {
    auto file = std::make_unique<ElfFile>(module.path, with_lines);
    if (!module.build_id.empty() && file->build_id() != module.build_id) {
      throw std::runtime_error("it has been rebuilt since the job ran");
    }
    binary.file = std::move(file);
  } catch (const std::runtime_error& error) {
    if (with_lines) {
      warnings_.insert(fmt::format("no names or lines for {}: {}", module.path, error.what()));
    }
  }
}

Catalog::Source& Catalog::open(const std::string& path) {
  Source& source = sources_[path];
  if (std::exchange(source.opened, true)) return source;
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return source;
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0 || size > kMaxSourceFileBytes || source_bytes_ > kMaxSourceBytes) return source;
  std::ifstream file(path);
  if (!is_source_code(path, file)) return source;
  Outline outline;
  for (std::string line; std::getline(file, line);) {
    if (source.lines.empty() && line.starts_with("\uFEFF")) line.erase(0, 3);
    source.lines.emplace_back(trim(line).substr(0, kMaxLineBytes));
    source.headers.push_back(outline.header_of(line));
    source_bytes_ += sizeof(std::string) + source.lines.back().size();
  }
  const uint64_t start_seconds = start_unix_ns_ / 1'000'000'000;
  const bool is_newer =
      start_seconds != 0 && std::cmp_greater(status.st_mtime, start_seconds + kStartUpSeconds);
  if (source.stored) {
    // One launcher of a job stores only the lines that its own processes named. This file may give
    // the others, unless it is not the job's.
    const bool agrees = std::ranges::all_of(source.known, [&](const auto& line) {
      return line.first - 1 < source.lines.size() &&
             printable(source.lines[line.first - 1]) == line.second;
    });
    if (is_newer || !agrees) source.lines.clear();
  } else if (is_newer && !is_inductors_file(path)) {
    warnings_.insert(path + " changed after the job started: the lines quoted may have moved");
  }
  return source;
}

std::string Catalog::source_line(const std::string& path, uint32_t number) {
  const std::lock_guard lock(mutex_);
  Source& source = open(path);
  const auto known = source.known.find(number);
  if (known != source.known.end()) return known->second;
  if (number == 0 || number > source.lines.size()) return {};
  has_news_ = true;
  return source.known[number] = printable(source.lines[number - 1]);
}

std::vector<uint32_t> Catalog::find_lines(const std::string& path,
                                          const std::function<bool(std::string_view)>& matches) {
  const std::lock_guard lock(mutex_);
  Source& source = open(path);
  for (uint32_t number = 1; number <= source.lines.size(); ++number) {
    const std::string& line = source.lines[number - 1];
    if (matches(line)) has_news_ |= source.known.try_emplace(number, printable(line)).second;
  }
  std::vector<uint32_t> numbers;
  for (const auto& [number, text] : source.known) {
    if (matches(text)) numbers.push_back(number);
  }
  return numbers;
}

std::optional<uint32_t> Catalog::header_of(const std::string& path, uint32_t number) {
  const std::lock_guard lock(mutex_);
  Source& source = open(path);
  if (number != 0 && number <= source.lines.size())
    has_news_ |= source.known_headers.try_emplace(number, source.headers[number - 1]).second;
  const auto known = source.known_headers.find(number);
  return known != source.known_headers.end() ? std::optional(known->second) : std::nullopt;
}

std::set<std::string> Catalog::warnings() const {
  const std::lock_guard lock(mutex_);
  return warnings_;
}

}  // namespace vramtrace::symbols
