#include "preload/writer/trace_files.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "preload/base/files.h"
#include "proto/event_codec.h"
#include "proto/format.h"

namespace vramtrace::preload {

namespace {

constexpr uint64_t kLargestSegment = uint64_t{16} << 20;

}  // namespace

TraceFiles::TraceFiles(std::string folder, uint64_t budget, Bookkeeper& books)
    : folder_(std::move(folder)), budget_(budget), books_(books) {}

void TraceFiles::write_records(std::string_view block) {
  stored_ = records_bytes_ == 0 ? file_header() : "";
  encoder_.append(BlockKind::kRecords, block, stored_);
  make_room(stored_.size());
  append_to_file(folder_ + "/" + std::string(format::kRecordsFile), stored_);
  records_bytes_ += stored_.size();
}

void TraceFiles::write_events(std::vector<Event>& events, uint64_t end_slot) {
  if (segments_.empty()) ask_for_segment();
  if (next_blocks_) start_segment(segments_.empty() || next_blocks_->size() > budget_ / 32);

  for (Event& event : events) {
    last_time_ = std::max(last_time_, event.time_ns - event.time_ns % 1000);
    event.time_ns = last_time_;
  }
  encode_events(events, end_slot, message_);
  end_slot_ = end_slot;
  books_.add(events, end_slot);
  stored_.clear();
  encoder_.append(BlockKind::kEvents, message_, stored_);
  make_room(stored_.size());
  append_to_file(segments_.back().path, stored_);
  segments_.back().bytes += stored_.size();

  // A segment holds at least as much as its checkpoint, or a large ledger would crowd out events.
  const uint64_t full =
      checkpoint_bytes_ + std::max(checkpoint_bytes_, std::min(budget_ / 8, kLargestSegment));
  if (next_blocks_) {
    *next_blocks_ += stored_;
  } else if (segments_.back().bytes >= full) {
    ask_for_segment();
  }
}

// The empty block says where in the ring the checkpoint stands.
void TraceFiles::ask_for_segment() {
  books_.ask_for_checkpoint();
  encode_events({}, end_slot_, message_);
  encoder_.append(BlockKind::kEvents, message_, next_blocks_.emplace());
}

void TraceFiles::start_segment(bool waits) {
  std::optional<std::string> stored = books_.take_checkpoint(waits);
  if (!stored) return;
  checkpoint_bytes_ = stored->size();
  *stored += std::exchange(next_blocks_, std::nullopt).value_or("");
  make_room(stored->size());
  Segment segment = {
      folder_ + "/" + std::string(format::kSegmentPrefix) + std::to_string(++segments_started_),
      stored->size()};
  append_to_file(segment.path, *stored);
  segments_.push_back(std::move(segment));
}

// The newest segment always stays: until the next checkpoint is whole, it has the only one.
void TraceFiles::make_room(uint64_t bytes) {
  while (total_bytes_ + bytes > budget_ && segments_.size() > 1) {
    unlink(segments_.front().path.c_str());
    total_bytes_ -= segments_.front().bytes;
    segments_.pop_front();
  }
  if (total_bytes_ + bytes > budget_) {
    throw std::runtime_error("the summary of this job no longer fits in " + folder_ +
                             ": raise --max-size");
  }
  total_bytes_ += bytes;
}

}  // namespace vramtrace::preload
