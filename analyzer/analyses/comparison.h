// Two jobs side by side: their peaks by GPU and line, and the settings that differ.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace vramtrace {

// One line, as each job has it. A site is null where the job has no such line, or no stack.
struct LinePair {
  const Site* before = nullptr;
  const Site* after = nullptr;
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
  const Site* library_line = nullptr;  // Under it, in the later job that has the line.

  const Site* site() const { return after != nullptr ? after : before; }
};

// Both are null where that job has nothing to pair.
struct Side {
  const Process* process = nullptr;
  const GpuUse* use = nullptr;

  // All zeros without a use.
  const Account& peak() const;
  uint64_t highest_bytes() const { return use != nullptr ? use->highest.bytes : 0; }
};

struct GpuPair {
  Side before;
  Side after;
  std::vector<LinePair> lines;  // The largest change first.

  // Every part and every line holds the same.
  bool is_equal() const;
  const Side& either() const { return after.use != nullptr ? after : before; }
};

struct SettingChange {
  std::string name;
  std::optional<std::string> before;
  std::optional<std::string> after;
};

struct Comparison {
  const Job& before;
  const Job& after;
  std::vector<GpuPair> gpus;  // By rank and order of use, since indices differ between machines.
  std::vector<SettingChange> environment;

  bool is_simulated() const { return before.is_simulated() || after.is_simulated(); }
  // Each job's own, and which job it is about.
  std::vector<std::string> warnings() const;
};

Comparison compare(const Job& before, const Job& after);

inline uint64_t distance(uint64_t one, uint64_t other) {
  return one > other ? one - other : other - one;
}

}  // namespace vramtrace
