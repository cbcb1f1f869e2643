#include "analyzer/cli/arguments.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <stdexcept>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "proto/quantity.h"

namespace vramtrace {

namespace {

constexpr uint32_t kMaxGpuIndex = 1023;
// No option means so few bytes, so the unit was forgotten.
constexpr uint64_t kLeastBareSize = uint64_t{1} << 20;

[[noreturn]] void refuse(const std::string& option, const std::string& text,
                         std::string_view cause) {
  throw std::invalid_argument(fmt::format("{} '{}': {}", option, text, cause));
}

}  // namespace

uint64_t size_argument(const std::string& option, const std::string& text) {
  uint64_t size = 0;
  try {
    size = parse_size(text);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}: {}", option, error.what()));
  }
  if (size > 0 && size < kLeastBareSize && std::isdigit(static_cast<uint8_t>(trim(text).back()))) {
    refuse(option, text,
           fmt::format("that is {0} bytes. Give a unit, as in {0}MiB or {0}GiB", trim(text)));
  }
  return size;
}

std::optional<uint32_t> count_argument(const std::string& option,
                                       const std::optional<std::string>& text, const char* things) {
  if (!text) return std::nullopt;
  const uint32_t count = whole_number(*text).value_or(0);
  if (count == 0)
    throw std::invalid_argument(
        fmt::format("{} '{}': give a number of {}, from 1", option, *text, things));
  return count;
}

std::vector<uint64_t> sizes_argument(const std::string& option, const std::string& text) {
  std::vector<uint64_t> sizes;
  for (const std::string& item : list_argument(option, text)) {
    sizes.push_back(size_argument(option, item));
  }
  return sizes;
}

uint64_t time_argument(const std::string& option, const std::string& text) {
  static const std::map<std::string_view, double> kUnits = {
      {"ns", 1},     {"us", 1e3},    {"µs", 1e3},      {"ms", 1e6},
      {"", 1e9},     {"s", 1e9},     {"m", 60e9},      {"min", 60e9},
      {"h", 3600e9}, {"d", 86400e9}, {"day", 86400e9}, {"days", 86400e9}};
  const std::string_view typed = trim(text);
  double number = 0;
  const auto [rest, error] = std::from_chars(typed.begin(), typed.end(), number);
  const auto unit = kUnits.find(trim({rest, typed.end()}));
  if (error != std::errc() || unit == kUnits.end()) {
    refuse(option, text, "expected a time such as 5ms, 2.5s, 20min, 6h or 3d");
  }
  const double nanoseconds = number * unit->second + 0.5;
  if (std::isnan(number) || number < 0 || nanoseconds >= 1e18)
    refuse(option, text, "the time is out of range");
  return static_cast<uint64_t>(nanoseconds);
}

void require_within_job(const std::string& option, const std::string& text, uint64_t job_ns) {
  const uint64_t time_ns = time_argument(option, text);
  // The length that reports show is rounded, and may be typed back.
  if (time_ns <= job_ns || format_duration(time_ns) == format_duration(job_ns)) return;
  refuse(option, text, "the job lasted " + format_duration(job_ns));
}

std::set<uint32_t> gpus_argument(const std::string& option, const std::string& text) {
  const auto index = [&](std::string_view digits) {
    const std::optional<uint32_t> value = whole_number(trim(digits));
    if (!value) refuse(option, text, "expected GPU numbers such as 0,2 or 0-3");
    if (*value > kMaxGpuIndex) refuse(option, text, "a GPU number is out of range");
    return *value;
  };
  std::set<uint32_t> gpus;
  for (const std::string& item : list_argument(option, text)) {
    const size_t dash = item.find('-');
    const uint32_t first = index(item.substr(0, dash));
    const uint32_t last = dash == std::string::npos ? first : index(item.substr(dash + 1));
    if (last < first) refuse(option, text, "a range runs backwards");
    for (uint32_t gpu = first; gpu <= last; ++gpu) gpus.insert(gpu);
  }
  return gpus;
}

std::vector<std::string> list_argument(const std::string& option, const std::string& text) {
  // The added comma makes an empty last item show.
  std::vector<std::string> items = split_at_commas(text + ",");
  if (std::ranges::any_of(items, &std::string::empty))
    refuse(option, text, "an item of the list is empty");
  return items;
}

}  // namespace vramtrace
