#include "analyzer/trace/reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <map>
#include <stdexcept>

#include "analyzer/base/strings.h"
#include "proto/event_codec.h"
#include "proto/format.h"
#include "proto/framing.h"
#include "proto/ring.h"

namespace vramtrace::trace {

namespace {

namespace fs = std::filesystem;

std::map<uint32_t, fs::path> segments_of(const fs::path& folder) {
  std::map<uint32_t, fs::path> segments;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(format::kSegmentPrefix)) continue;
    if (const auto number = whole_number(name.substr(format::kSegmentPrefix.size()))) {
      segments[*number] = entry.path();
    }
  }
  return segments;
}

// The very newest segment may not have all of its checkpoint yet.
void keep_from_newest_checkpoint(std::map<uint32_t, fs::path>& segments) {
  for (auto at = segments.end(); at != segments.begin();) {
    BlockReader file((--at)->second);
    const std::optional<Block> block = file.next();
    if (!block || block->kind != BlockKind::kCheckpoint) continue;
    segments.erase(segments.begin(), at);
    return;
  }
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// An observer ends the replay. It is no std::exception, which would pass for damage to the trace.
struct Stop {
  std::exception_ptr cause;
};

class ProcessReader {
 public:
  // The ring is copied first: what leaves it meanwhile is then found in the other files.
  ProcessReader(const fs::path& folder, const ReadOptions& options)
      : options_(options), trace_{.folder = folder}, records_file_(folder / format::kRecordsFile) {
    const fs::path ring_path = folder / format::kRingFile;
    try {
      if (is_present(ring_path)) {
        ring::Snapshot snapshot = ring::snapshot(ring_path);
        ring_ = std::move(snapshot.bytes);
        is_live_ = snapshot.was_changing;
      }
    } catch (const std::runtime_error& error) {
      if (is_present(ring_path)) report_damage(ring_path, error.what());
    }
    read_records();
    trace_.format_version = records_file_.version();
    read_ring();
    if (!trace_.records.identity) {
      throw std::runtime_error(
          fmt::format("{} cannot be read: {}", (folder / format::kRecordsFile).string(),
                      records_problem_.empty() ? "it names no process" : records_problem_));
    }
  }

  Records take_records() { return std::move(trace_.records); }

  ProcessTrace read() {
    try {
      read_events();
    } catch (const Stop& stop) {
      if (stop.cause) std::rethrow_exception(stop.cause);
    }
    if (options_.observer != nullptr) options_.observer->finish(trace_.ledger);
    return std::move(trace_);
  }

 private:
  void read_events() {
    if (options_.snapshot_unix_ns) {
      snapshot_ns_ =
          less_or_zero(*options_.snapshot_unix_ns, trace_.records.identity->start_unix_ns);
    }
    auto segments = segments_of(trace_.folder);
    if (options_.newest_only) keep_from_newest_checkpoint(segments);
    uint32_t expected = 1;
    for (const auto& [number, path] : segments) {
      if (number != expected) in_step_ = false;
      // The size cap removes segments from the oldest on.
      const auto before = segments.find(expected - 1);
      if (number != expected && before != segments.end() && is_present(before->second)) {
        report_damage(trace_.folder,
                      fmt::format("{}{} is missing", format::kSegmentPrefix, expected));
      }
      expected = number + 1;
      read_segment(path, number == segments.rbegin()->first);
      if (options_.on_progress) options_.on_progress(1.0 / static_cast<double>(segments.size()));
    }
    if (lacks_last_events(segments.empty())) {
      report_damage(trace_.folder, "its last events are missing");
    }
    apply_ring();
    // A live process has meanwhile defined the stacks of the events that were just read. Its new
    // blocks may repeat records that came from the ring, so start afresh.
    if (!ring_.empty() && records_file_.next()) {
      trace_.records = ProcessReader(trace_.folder, options_).take_records();
    }
    if (!records_problem_.empty() &&
        (records_file_.state() != BlockReader::State::kTorn || ring_.empty())) {
      report_damage(trace_.folder / format::kRecordsFile, records_problem_);
    }
    trace_.stored_bytes += records_file_.whole_bytes() + ring_events_.size() * sizeof(ring::Slot);
    if (snapshot_ns_) trace_.snapshot = trace_.ledger;
  }

  void report_damage(const fs::path& path, const std::string& problem) {
    trace_.damaged = true;
    trace_.warnings.push_back(printable(fmt::format(
        "{} is damaged, and was read as far as it is whole: {}", path.string(), problem)));
  }

  // No checksum shows a file that is gone, or cut between two blocks. But a process removes its
  // ring only after it has written kShutdown and its exit.
  bool lacks_last_events(bool no_segments) const {
    const Records& records = trace_.records;
    if (records.contexts.empty() || trace_.damaged) return false;
    if (!ring_.empty()) return records.exit && no_segments && ring_events_.empty();
    // Where no ring could be mapped, a kill leaves neither.
    return !records.ring_in_memory && !records.recording_stopped &&
           !(records.exit && trace_.ledger.state().shutdown_ns);
  }

  void read_records() {
    try {
      while (const std::optional<Block> block = records_file_.next()) {
        if (block->kind != BlockKind::kRecords) continue;
        records_end_slot_ = trace_.records.add_block(block->message);
      }
      records_problem_ = records_file_.problem();
    } catch (const std::runtime_error& error) {
      records_problem_ = error.what();
    }
  }

  // No checksum covers it, and it decides how the rest is read.
  void require_same_version(uint32_t version) const {
    if (version != trace_.format_version)
      throw std::runtime_error("its format version differs from that of the records");
  }

  void read_ring() {
    if (ring_.empty()) return;
    try {
      survey_ = ring::read(
          ring_, {.event = [&](uint64_t slot,
                               const Event& event) { ring_events_.emplace_back(slot, event); },
                  .record =
                      [&](uint64_t slot, std::string_view record) {
                        if (slot >= records_end_slot_) trace_.records.add(record);
                      }});
      if (survey_.damaged > 0)
        throw std::runtime_error(
            fmt::format("the checksum fails in {} of its slots", survey_.damaged));
      require_same_version(survey_.version);
      // A live process may have been in the middle of creating it.
      if (survey_.is_cut_short && !trace_.records.contexts.empty())
        throw std::runtime_error("it is cut short");
    } catch (const std::runtime_error& error) {
      report_damage(trace_.folder / format::kRingFile, error.what());
    }
  }

  void read_segment(const fs::path& path, bool is_last) {
    BlockReader file(path);
    try {
      while (const std::optional<Block> block = file.next()) {
        if (block->kind == BlockKind::kCheckpoint) take_checkpoint(path, block->message);
        if (block->kind != BlockKind::kEvents) continue;
        events_end_slot_ = std::max(events_end_slot_, decode_events(block->message, events_));
        // A segment begins with what was written while its checkpoint was being made.
        const size_t repeats = std::min<uint64_t>(repeated_events_, events_.size());
        repeated_events_ -= repeats;
        apply(std::span(events_).subspan(repeats));
      }
      if (file.whole_bytes() > 0) require_same_version(file.version());
    } catch (const std::runtime_error& error) {
      in_step_ = false;
      return report_damage(path, error.what());
    }
    trace_.stored_bytes += file.whole_bytes();
    // The ring still has what a killed or live process was writing.
    const bool tail_in_ring =
        file.state() == BlockReader::State::kTorn && is_last && !ring_.empty();
    if (file.state() == BlockReader::State::kGood || tail_in_ring) return;
    in_step_ = false;
    // The size cap may have removed the segment since it was listed.
    if (is_present(path)) report_damage(path, file.problem());
  }

  // A segment that was copied before it was full lacks its last blocks, and is whole otherwise.
  void take_checkpoint(const fs::path& path, std::string_view checkpoint) {
    const uint64_t before = Ledger::events_before(checkpoint);
    const uint64_t applied = trace_.ledger.state().events;
    repeated_events_ = less_or_zero(applied, before);
    if (before < applied || (before == applied && in_step_)) {
      in_step_ = true;
      return;
    }
    if (in_step_) report_damage(path, "events before it are missing");
    restore(checkpoint);
  }

  void restore(std::string_view checkpoint) {
    Ledger restored;
    try {
      restored = Ledger::restore(checkpoint);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("its checkpoint is unusable: {}", error.what()));
    }
    const uint64_t missed = less_or_zero(restored.state().events, trace_.ledger.state().events);
    if (snapshot_ns_ && missed > 0 && *snapshot_ns_ < restored.state().now.time_ns) {
      snapshot_ns_.reset();
    }
    trace_.dropped_events += missed;
    if (missed > 0) trace_.resumed_at_call = restored.state().now.call_count;
    observe([&](Observer& observer) { observer.restore(trace_.ledger, restored); });
    trace_.ledger = std::move(restored);
    in_step_ = true;
  }

  // Format 1 has no checksum in its ring.
  bool is_impossible(const Event& event) const {
    const Records& records = trace_.records;
    const auto gpu = records.gpus.find(event.device);
    return event.op == Op::kAlloc && event.memory() != Memory::kPinned &&
           gpu != records.gpus.end() && gpu->second.total_bytes != 0 &&
           event.amount > gpu->second.total_bytes &&
           std::ranges::count(records.notes, kManagedMemoryNote) == 0;
  }

  // Where the ring stops following on from the segments. The files of a running job that were
  // copied one after another do not meet, and joining them would keep blocks that were freed.
  uint64_t end_of_ring() {
    // A thread that is killed leaves the one entry that it was writing.
    constexpr uint64_t kLongestHole = 64;
    const std::vector<uint64_t>& numbers = survey_.numbers;
    if (events_end_slot_ == 0 && trace_.ledger.state().events > 0) return UINT64_MAX;
    uint64_t next = events_end_slot_;
    for (const uint64_t number : numbers) {
      if (number < next) continue;
      if (number - next > kLongestHole || number - events_end_slot_ >= survey_.slots) break;
      next = number + 1;
    }
    const bool has_more = !ring_events_.empty() && ring_events_.back().first >= next;
    const bool is_overwritten = has_more && numbers.front() > events_end_slot_ &&
                                numbers.back() - events_end_slot_ >= survey_.slots;
    if (has_more && !is_live_) {
      report_damage(trace_.folder / format::kRingFile,
                    "events before its own are missing, as in a copy of a job that was running");
    }
    return is_overwritten ? events_end_slot_ : next;
  }

  void apply_ring() {
    const uint64_t end = end_of_ring();
    events_.clear();
    uint64_t time_ns = trace_.ledger.state().now.time_ns;
    // With no block of events to give a slot, only its time shows that a checkpoint has an event.
    const uint64_t known_until = events_end_slot_ == 0 && time_ns > 0 ? time_ns + 1 : 0;
    for (auto [slot, event] : ring_events_) {
      if (slot < events_end_slot_ || slot >= end || event.time_ns < known_until) continue;
      if (trace_.format_version == 1 && is_impossible(event)) {
        report_damage(trace_.folder / format::kRingFile, "a block is larger than its GPU");
        continue;
      }
      event.time_ns = time_ns = std::max(time_ns, event.time_ns);
      events_.push_back(event);
    }
    apply(events_);
  }

  void apply(std::span<const Event> events) {
    if (options_.observer == nullptr) {
      for (const Event& event : events) apply(event);
    }
    observe([&](Observer& observer) {
      while (!events.empty()) {
        const size_t count = observer.look_ahead(events, trace_.ledger);
        if (count == 0) throw Stop();  // NOLINT(bugprone-std-exception-baseclass): see Stop
        for (const Event& event : events.first(count)) {
          apply(event);
          observer.take(event, trace_.ledger);
        }
        events = events.subspan(count);
      }
    });
  }

  void apply(const Event& event) {
    if (snapshot_ns_ && event.time_ns > *snapshot_ns_) {
      trace_.snapshot = trace_.ledger;
      snapshot_ns_.reset();
    }
    if (trace_.format_version == 1 && options_.infer_mark && event.op == Op::kAlloc &&
        event.memory() == Memory::kTensor) {
      if (const auto mark = options_.infer_mark(event, trace_.records))
        trace_.ledger.add_mark(*mark);
    }
    trace_.ledger.apply(event);
  }

  void observe(const auto& call) {
    try {
      if (options_.observer != nullptr) call(*options_.observer);
    } catch (const std::exception&) {
      throw Stop{std::current_exception()};  // NOLINT(bugprone-std-exception-baseclass): see Stop
    }
  }

  const ReadOptions& options_;
  ProcessTrace trace_;
  BlockReader records_file_;
  std::string records_problem_;
  uint64_t records_end_slot_ = 0;
  uint64_t events_end_slot_ = 0;
  uint64_t repeated_events_ = 0;  // At the start of this segment, which the last one had too.
  std::string ring_;
  bool is_live_ = false;
  ring::Survey survey_;
  std::vector<std::pair<uint64_t, Event>> ring_events_;
  std::vector<Event> events_;
  bool in_step_ = true;                  // The ledger has had every event so far.
  std::optional<uint64_t> snapshot_ns_;  // Until the snapshot is taken, or cannot be.
};

}  // namespace

ProcessTrace read_process(const fs::path& folder, const ReadOptions& options) {
  return ProcessReader(folder, options).read();
}

Records read_records(const fs::path& folder) {
  const ReadOptions options;
  return ProcessReader(folder, options).take_records();
}

}  // namespace vramtrace::trace
