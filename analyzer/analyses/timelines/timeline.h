// What a process held on each GPU over time, thinned to a few of its moments. Every stretch of time
// keeps its highest moment, so no peak is lost.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analyzer/model/process.h"

namespace vramtrace {

struct Sample {
  enum class Detail : uint8_t {
    kTotals,  // Live and total bytes are exact. How they divide into parts is inferred.
    kParts,   // The balance is exact.
    kStacks,  // So are the amounts.
  };

  uint64_t time_ns = 0;
  Detail detail = Detail::kStacks;
  ledger::Balance balance;
  std::vector<ledger::Amount> amounts;  // By column, for kStacks.
  // Thinning keeps these.
  bool is_peak = false;
  bool is_end = false;
  bool is_chosen = false;  // At the time given with --at.
  bool is_failure = false;
};

// What a sample counts apart. Light stacks are added up by line, and light lines all together.
struct Column {
  enum class Kind : uint8_t { kStack, kRestOfLine, kOtherLines };

  Kind kind = Kind::kStack;
  uint32_t totals = 0;          // The heaviest of those it counts.
  const Blame* line = nullptr;  // Of its AccountLine; null for kOtherLines.
};

struct TimeRange {
  uint64_t from_ns = 0;
  uint64_t to_ns = 0;
};

struct Timeline {
  uint16_t device = 0;  // An ordinal, or ledger::kHost.
  std::vector<Column> columns;
  // In order; each holds until the next. The ledger's peak and end are always there, with stacks.
  std::vector<Sample> samples;
  std::vector<TimeRange> lost;      // Where the events were dropped or damaged.
  std::vector<ledger::Turn> steps;  // Of the whole process; in a long run, only some.
};

struct TimelineOptions {
  size_t stretches = 1000;  // At most, for each device. Each keeps up to four samples.
  size_t stacks = 200;      // The most that get a column of their own.
  // Reads the events again. Without them, stacks are known at the peak and the end only.
  bool replay = true;
};

// One for each of `devices`, in that order.
std::vector<Timeline> make_timelines(const Process& process, const std::vector<uint16_t>& devices,
                                     const TimelineOptions& options);

// Leaves about half of the samples, with every peak. Returns false when it can leave none out.
bool thin(Timeline& timeline);

}  // namespace vramtrace
