// A part of its work that the job has named, over all the times that it entered it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "analyzer/blame/blame.h"

namespace vramtrace {

// The blocks that a line took in a scope, and still held at some moment of it.
struct ScopeLine {
  const Blame* blame = nullptr;  // Of the heaviest stack.
  uint64_t bytes = 0;
  uint64_t count = 0;
  std::vector<uint32_t> stacks;
};

// A figure of the entry in which it was largest.
struct ScopeFigure {
  uint64_t bytes = 0;
  std::vector<ScopeLine> lines;  // The largest, in order.
  uint64_t entered_ns = 0;
  uint64_t time_ns = 0;
};

// Live bytes on one GPU. The two figures leave out `setup_bytes`.
struct ScopeUse {
  uint16_t device = 0;
  ScopeFigure peak;  // The most above the level at the start.
  ScopeFigure left;  // Allocated in it, and live at its end.
  // The most that libraries' handles and workspaces took. They are kept, so they fall to whichever
  // scope happens to call the library first.
  uint64_t setup_bytes = 0;
  // Where the GPU had most in all, as the number of events up to there.
  uint64_t highest_bytes = 0;
  uint64_t highest_event = 0;
};

struct Scope {
  std::string name;
  uint64_t entries = 0;
  uint64_t nanoseconds = 0;
  std::vector<ScopeUse> uses;
};

}  // namespace vramtrace
