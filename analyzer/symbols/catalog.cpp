#include "analyzer/symbols/catalog.h"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "analyzer/base/strings.h"
#include "proto/secrets.h"

namespace vramtrace::symbols {

namespace {

constexpr size_t kMaxSourceBytes = size_t{64} << 20;

std::string quotable(std::string_view line) { return printable(mask_secrets_in_code(line)); }

}  // namespace

void Catalog::add_earlier(SourceFiles files) {
  const std::lock_guard lock(mutex_);
  earlier_ = std::move(files);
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

Catalog::Source& Catalog::open(const std::string& path, const Reading& reading) {
  const uint64_t start_ns = reading.start_ns;
  Source& source = sources_[path];
  if (std::exchange(source.opened, true)) return source;
  std::optional<SourceFile> file;
  if (auto earlier = earlier_.extract(path); earlier && earlier.mapped().age.until_ns >= start_ns) {
    file = std::move(earlier.mapped());
  } else if (source_bytes_ <= kMaxSourceBytes) {
    file = read_source_file(path, reading.may_be_edited);
  }
  if (!file) return source;
  source_bytes_ += file->bytes + file->lines.size() * sizeof(std::string);
  if (source.stored) {
    // One launcher of a job stores only the lines that its own processes named. This file may give
    // the others, unless it is not the job's.
    const bool agrees = std::ranges::all_of(source.known, [&](const auto& line) {
      return line.first - 1 < file->lines.size() &&
             quotable(file->lines[line.first - 1]) == line.second;
    });
    if (!agrees) return source;
    const bool is_newer =
        source.age.since_ns != 0 && file->age.since_ns > std::max(source.age.since_ns, start_ns);
    has_news_ |= file->age.until_ns > source.age.until_ns;
    source.age = source.age.joined_with(file->age);
    if (is_newer) return source;
  } else {
    source.age = file->age;
  }
  source.lines = std::move(file->lines);
  source.headers = std::move(file->headers);
  return source;
}

std::string Catalog::line_of(Source& source, uint32_t number) {
  const auto known = source.known.find(number);
  if (known != source.known.end()) return known->second;
  if (number == 0 || number > source.lines.size()) return {};
  has_news_ = true;
  return source.known[number] = quotable(source.lines[number - 1]);
}

std::string Catalog::line_that_ran(const std::string& path, uint32_t number,
                                   const Reading& reading) {
  const std::lock_guard lock(mutex_);
  Source& source = open(path, reading);
  if (source.age.since_ns > reading.done_ns || source.age.until_ns < reading.start_ns) {
    source.has_changed = true;
    warnings_.insert(path + " changed after the job started, so its lines are not quoted");
    return {};
  }
  if (source.age.since_ns > reading.start_ns && reading.start_ns != 0 && reading.may_be_edited)
    warnings_.insert(path + " changed after the job started: the lines quoted may have moved");
  return line_of(source, number);
}

std::string Catalog::source_line(const std::string& path, uint32_t number) {
  const std::lock_guard lock(mutex_);
  Source& source = open(path);
  return source.has_changed ? "" : line_of(source, number);
}

std::vector<uint32_t> Catalog::find_lines(const std::string& path,
                                          const std::function<bool(std::string_view)>& matches) {
  const std::lock_guard lock(mutex_);
  Source& source = open(path);
  if (source.has_changed) return {};
  for (uint32_t number = 1; number <= source.lines.size(); ++number) {
    if (matches(source.lines[number - 1])) line_of(source, number);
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
  if (source.has_changed) return std::nullopt;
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
