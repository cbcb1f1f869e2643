// A process's records file and numbered segments, kept under the size cap.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>

#include "proto/event.h"
#include "proto/framing.h"
#include "proto/ledger.h"

namespace vramtrace::preload {

// Every method throws std::runtime_error, with the path and the cause, when it cannot write.
class TraceFiles {
 public:
  // `budget` is what these files may take together.
  TraceFiles(std::string folder, uint64_t budget);

  // `block` is a pb::Records.
  void write_records(std::string_view block);
  // Evens out the events' times, which threads read just before they take their place in line.
  void write_events(std::span<Event> events, uint64_t end_slot);

  const Ledger& ledger() const { return ledger_; }

  // Records are never dropped, so they must stop growing well before the cap.
  bool records_have_room() const { return records_bytes_ < budget_ / 4; }

 private:
  struct Segment {
    std::string path;
    uint64_t bytes = 0;
  };

  void start_segment();
  void make_room(uint64_t bytes);

  std::string folder_;
  uint64_t budget_;
  uint64_t total_bytes_ = 0;
  uint64_t records_bytes_ = 0;
  std::deque<Segment> segments_;
  uint64_t segments_started_ = 0;
  uint64_t checkpoint_bytes_ = 0;  // Of the newest segment.
  uint64_t last_time_ = 0;
  Ledger ledger_;
  BlockEncoder encoder_;
  std::string message_;
  std::string stored_;
};

}  // namespace vramtrace::preload
