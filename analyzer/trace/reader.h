// The replay: reads a process's folder into a ledger, as far as it is whole and one block at a
// time.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analyzer/trace/records.h"
#include "proto/ledger.h"

namespace vramtrace::trace {

// Follows a replay. What it throws ends the replay, and is passed on.
class Observer {
 public:
  virtual ~Observer() = default;

  // Sees the coming events before the ledger does. Returns how many of them to apply before it
  // looks again; none ends the replay.
  virtual size_t look_ahead(std::span<const Event> events, const Ledger& ledger) = 0;
  // The ledger has just applied the event.
  virtual void take(const Event& event, const Ledger& ledger) = 0;
  // Events are missing, and a checkpoint stands for them.
  virtual void restore(const Ledger& before, const Ledger& restored) = 0;
  virtual void finish(const Ledger& /*ledger*/) {}
};

struct ReadOptions {
  // Also keep the ledger as it stood at this time, in ProcessTrace::snapshot.
  std::optional<uint64_t> snapshot_unix_ns;
  // Format 1 has no marks. This sees each of its tensors, and gives the mark that would precede it.
  std::function<std::optional<Event>(const Event&, const Records&)> infer_mark;
  Observer* observer = nullptr;
  // Sees the share of the process's files that each further one adds to what has been read.
  std::function<void(double)> on_progress;
  // Starts at the newest checkpoint. The ledger is the same, and earlier events count as dropped.
  bool newest_only = false;
};

struct ProcessTrace {
  std::filesystem::path folder;
  Records records;  // With an identity.
  Ledger ledger;
  std::optional<Ledger> snapshot;  // Absent when the events around that time were dropped.
  uint32_t format_version = 0;
  uint64_t resumed_at_call = 0;  // The call count of the last checkpoint that stood for events.
  uint64_t dropped_events = 0;   // Of the ledger's events, those known only from a checkpoint.
  uint64_t stored_bytes = 0;     // What was read of its files.
  bool damaged = false;
  std::vector<std::string> warnings;
};

// Throws std::runtime_error, with the file and the cause, when nothing of it can be read.
ProcessTrace read_process(const std::filesystem::path& folder, const ReadOptions& options = {});

// Only its records, which is much quicker. Throws likewise.
Records read_records(const std::filesystem::path& folder);

}  // namespace vramtrace::trace
