// A process's records file and numbered segments, kept under the size cap.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "preload/writer/bookkeeper.h"
#include "proto/event.h"
#include "proto/framing.h"

namespace vramtrace::preload {

// Every method throws std::runtime_error, with the path and the cause, when it cannot write.
class TraceFiles {
 public:
  // `budget` is what these files may take together.
  TraceFiles(std::string folder, uint64_t budget, Bookkeeper& books);

  // `block` is a pb::Records.
  void write_records(std::string_view block);
  // Evens out the events' times, which threads read just before they take their place in line.
  // They then go to the bookkeeper.
  void write_events(std::vector<Event>& events, uint64_t end_slot);

  // Records are never dropped, so they must stop growing well before the cap. This is the
  // percentage of their share that they have taken.
  uint64_t records_fullness() const { return records_bytes_ * 100 / (budget_ / 4); }

 private:
  struct Segment {
    std::string path;
    uint64_t bytes = 0;
  };

  void ask_for_segment();
  void start_segment(bool waits);
  void make_room(uint64_t bytes);

  std::string folder_;
  uint64_t budget_;
  uint64_t total_bytes_ = 0;
  uint64_t records_bytes_ = 0;
  std::deque<Segment> segments_;
  uint64_t segments_started_ = 0;
  uint64_t checkpoint_bytes_ = 0;  // Of the newest segment.
  uint64_t last_time_ = 0;
  uint64_t end_slot_ = 0;
  Bookkeeper& books_;
  // While the next segment waits for its checkpoint, the blocks that will follow that.
  std::optional<std::string> next_blocks_;
  BlockEncoder encoder_;
  std::string message_;
  std::string stored_;
};

}  // namespace vramtrace::preload
