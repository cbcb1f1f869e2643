// A view is one process on one GPU, or its pinned host memory: a cell of the map, and a timeline.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/reports/html/tables.h"
#include "analyzer/reports/report.h"

namespace vramtrace::html {

// Times are microseconds since the job's start, and numbers of sites, frames, lines and cards are
// those of Tables.
struct Mark {
  enum class Kind { kContext, kFailure, kRetriedFailure };

  Kind kind = Kind::kContext;
  uint64_t time_us = 0;
  size_t site = 0;
  std::optional<uint64_t> bytes;
  uint64_t count = 1;
};

struct View {
  size_t process = 0;           // An index into Job::processes.
  const GpuUse* use = nullptr;  // Null for pinned memory.
  size_t card = 0;
  uint64_t peak_bytes = 0;
  std::vector<size_t> findings;  // Indexes, worst first.
  bool is_stray = false;
  bool replayed = false;

  std::vector<size_t> columns;  // For each, its line, its frame and its Column::Kind.
  std::string samples;          // See packing.h.
  size_t peak_sample = 0;
  size_t end_sample = 0;
  std::optional<size_t> chosen_sample;  // With --at TIME.
  std::vector<uint64_t> lost;           // Pairs of times.
  std::vector<uint64_t> utilisation;    // Pairs of a time and the mean percentage up to it.
  std::vector<Mark> marks;
  std::vector<uint64_t> steps;  // Pairs of a step's number and its time.
};

// Their samples and columns take about `budget` bytes in all.
std::vector<View> make_views(const Report& report, size_t budget, Tables& tables);

}  // namespace vramtrace::html
