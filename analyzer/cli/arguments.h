// Values as people type them. Each function throws std::invalid_argument, naming `option`, the text
// and the cause.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace vramtrace {

uint64_t size_argument(const std::string& option, const std::string& text);

// A whole number of `things`, from 1. Nothing when the option was not given.
std::optional<uint32_t> count_argument(const std::string& option,
                                       const std::optional<std::string>& text, const char* things);

// "16GiB,4GiB"
std::vector<uint64_t> sizes_argument(const std::string& option, const std::string& text);

// "10us", "1.5 ms", "2m" or a bare number of seconds, as nanoseconds.
uint64_t time_argument(const std::string& option, const std::string& text);

// Refuses a time that is past the end of a job of that length.
void require_within_job(const std::string& option, const std::string& text, uint64_t job_ns);

// "0,2", "0-3" or both.
std::set<uint32_t> gpus_argument(const std::string& option, const std::string& text);

// The trimmed items of a list with commas.
std::vector<std::string> list_argument(const std::string& option, const std::string& text);

}  // namespace vramtrace
