// How findings and reports write sizes, times, lists and paths.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace vramtrace {

// "512 B", "8.0 MiB", "343 MiB"
std::string format_size(uint64_t bytes);
std::string size_or_unknown(const std::optional<uint64_t>& bytes);
// "35 ms", "0.2 s", "27 min"
std::string format_duration(uint64_t nanoseconds);
// "2.75 s", "5400 s": a time that the user chose, unrounded.
std::string format_moment(uint64_t nanoseconds);
// "1 copy", "12 copies". The default plural adds an s.
std::string format_count(uint64_t count, std::string_view one, std::string_view many = {});
// "3900 more steps", "1.2 million more steps": a forecast is good to two digits at best.
std::string format_forecast(double count, std::string_view unit);
// "GPU 0", "GPUs 1-3,5"
std::string format_numbered(std::string_view noun, const std::set<uint32_t>& numbers);
// Relative to the working directory where that is shorter. An editor can open it either way.
std::string format_path(const std::string& path);

}  // namespace vramtrace
