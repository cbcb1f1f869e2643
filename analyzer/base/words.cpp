#include "analyzer/base/words.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>

#include "analyzer/base/numbers.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxRanges = 8;

}  // namespace

std::string format_size(uint64_t bytes) {
  static constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.5 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, value < 99.95 ? 1 : 0, kUnits[unit]);
}

std::string size_or_unknown(const std::optional<uint64_t>& bytes) {
  return bytes ? format_size(*bytes) : "unknown";
}

std::string format_duration(uint64_t nanoseconds) {
  const double seconds = static_cast<double>(nanoseconds) / 1e9;
  if (seconds < 0.001) return fmt::format("{:.0f} us", seconds * 1e6);
  if (seconds < 0.1) return fmt::format("{:.0f} ms", seconds * 1e3);
  if (seconds < 120) return fmt::format("{:.{}f} s", seconds, seconds < 9.95 ? 1 : 0);
  if (seconds < 2 * 3600) return fmt::format("{:.0f} min", seconds / 60);
  if (seconds < 72 * 3600) return fmt::format("{:.0f} h", seconds / 3600);
  return fmt::format("{:.0f} days", seconds / 86400);
}

std::string format_moment(uint64_t nanoseconds) {
  return fmt::format("{:.12g} s", static_cast<double>(nanoseconds) / 1e9);
}

std::string format_count(uint64_t count, std::string_view one, std::string_view many) {
  if (count == 1) return fmt::format("1 {}", one);
  return many.empty() ? fmt::format("{} {}s", count, one) : fmt::format("{} {}", count, many);
}

std::string format_forecast(double count, std::string_view unit) {
  const double round_to = std::max(1.0, std::pow(10, std::floor(std::log10(count)) - 1));
  count = std::round(count / round_to) * round_to;
  if (count >= 1e6) return fmt::format("{:g} million more {}s", count / 1e6, unit);
  return format_count(to_count(count), fmt::format("more {}", unit));
}

std::string format_numbered(std::string_view noun, const std::set<uint32_t>& numbers) {
  std::string text = fmt::format("{}{} ", noun, numbers.size() == 1 ? "" : "s");
  size_t ranges = 0;
  for (auto at = numbers.begin(); at != numbers.end(); ++ranges) {
    if (ranges == kMaxRanges) return fmt::format("{},... ({} in all)", text, numbers.size());
    const uint32_t first = *at;
    uint32_t last = first;
    for (++at; at != numbers.end() && *at == last + 1; ++at) ++last;
    text += fmt::format("{}{}", ranges > 0 ? "," : "", first);
    if (last != first) text += fmt::format("-{}", last);
  }
  return text;
}

std::string format_path(const std::string& path) {
  static const std::filesystem::path kHere = [] {
    std::error_code ignored;
    return std::filesystem::current_path(ignored);
  }();
  if (kHere.empty() || kHere == "/" || !path.starts_with('/')) return path;
  const std::string relative = std::filesystem::path(path).lexically_relative(kHere);
  return !relative.empty() && relative.size() < path.size() ? relative : path;
}

}  // namespace vramtrace
