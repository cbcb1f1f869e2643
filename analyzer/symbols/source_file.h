// A file of source code, as it was at some time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace vramtrace::symbols {

// When a file is known to have had its text, in Unix time.
struct Age {
  Age joined_with(const Age& other) const {
    return {std::min(since_ns, other.since_ns), std::max(until_ns, other.until_ns)};
  }

  uint64_t since_ns = 0;
  uint64_t until_ns = UINT64_MAX;
};

struct SourceFile {
  std::vector<std::string> lines;  // Trimmed.
  std::vector<uint32_t> headers;   // For each line, that of the innermost def or class around it.
  uint64_t bytes = 0;
  uint64_t changed_ns = 0;
  Age age;
};

using SourceFiles = std::map<std::string, SourceFile>;  // By path.

// Nothing for a file that is missing, too large, or not source code. mv and rsync give a file an
// old time of modification, so the age of one that may be edited goes by its last change of any
// kind. That would not do for an installed one, which changes whenever another environment links to
// it.
std::optional<SourceFile> read_source_file(const std::string& path, bool may_be_edited);

bool is_unchanged(const std::string& path, const SourceFile& file);

}  // namespace vramtrace::symbols
