#include "preload/writer/writer.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "preload/base/background_thread.h"
#include "preload/base/config.h"
#include "preload/base/waiting.h"
#include "preload/writer/process_folder.h"
#include "preload/writer/records.h"
#include "proto/format.h"

namespace vramtrace::preload {

namespace {

constexpr uint64_t kLargestRing = uint64_t{4} << 20;
// Kept back from the size cap for the symbols that `vramtrace run` stores.
constexpr uint64_t kSymbolsShare = 16;

// With an empty table of its own, this thread can never write to a descriptor that the job has
// just closed and reused. Before Linux 5.9 it shares the job's, and holds one only for a moment.
void leave_descriptor_table() {
  constexpr long kCloseRange = 436;
  constexpr unsigned kUnshare = 2;
  syscall(kCloseRange, 0U, ~0U, kUnshare);
}

}  // namespace

void Writer::start() {
  start_background_thread("vramtrace-write", [this] { run(); });
}

void Writer::run() {
  try {
    set_up();
    // A mapped ring is safe where it is, and large blocks compress better.
    const uint64_t period = ring_.file_bytes() != 0 ? 2 * kSecond : 50 * kMillisecond;
    while (!closing_) {
      ring_.sleep(period);
      flush();
    }
    drain();
  } catch (const std::exception& error) {
    // In this order, or a thread that waits for room would give a stall as the cause.
    on_failure_(error.what());
    ring_.abandon();
    try {
      failure_ = error.what();
      const char* cause = cause_ != nullptr ? cause_.load() : error.what();
      // The ring's space is already ours, even on a full disk.
      if (ready_ && ring_.file_bytes() != 0) {
        ring_.put_in_reserve(record::encode(record::Note{cause, true}));
      } else if (files_) {
        write_cause(cause);
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has been reported
    }
  }
  books_.stop();
  done_ = true;
}

void Writer::set_up() {
  leave_descriptor_table();
  const Identity process = describe_process();
  const ProcessFolder folder = create_process_folder(process);
  if (!folder.complaint.empty()) remarks_.push_back({folder.complaint});

  const uint64_t ring_bytes = std::bit_floor(std::min(kLargestRing, config().max_size / 8));
  files_.emplace(folder.path, config().max_size - config().max_size / kSymbolsShare - ring_bytes,
                 books_);
  std::string block;
  record::add_to_block(block, record::encode(process));
  files_->write_records(block);

  folder_ = folder.path;
  ring_path_ = folder.path + "/" + std::string(format::kRingFile);
  ring_.create(ring_path_, ring_bytes / sizeof(ring::Slot));
  if (!ring_.fallback_reason().empty()) {
    remarks_.push_back({"cannot map " + ring_path_ + " (" + ring_.fallback_reason() +
                            "), so a kill can lose the last 50 ms of events",
                        true});
  }
  books_.start();
  ready_ = true;
}

// Records go first, since events name them.
void Writer::flush() {
  ring_.take(batch_);
  if (batch_.end_slot == written_slot_) return;
  if (!batch_.records.empty()) {
    record::end_block(batch_.records, batch_.end_slot);
    files_->write_records(batch_.records);
    records_fullness_ = files_->records_fullness();
  }
  // Even with none, so that a reader can tell where in the ring the segments end.
  files_->write_events(batch_.events, batch_.end_slot);
  ring_.release(batch_.end_slot);
  written_slot_ = batch_.end_slot;
}

void Writer::drain() {
  const bool emptied = wait_until(kSecond / 2, [&] {
    flush();
    return written_slot_ >= std::min(ring_.head(), last_slot_.load());
  });
  if (last_slot_ == UINT64_MAX) ring_.abandon();
  if (cause_ != nullptr) write_cause(cause_.load());
  if (emptied) unlink(ring_path_.c_str());
}

void Writer::write_cause(std::string_view cause) {
  std::string block;
  record::add_to_block(block, record::encode(record::Note{cause, true}));
  record::end_block(block, written_slot_);
  files_->write_records(block);
}

bool Writer::read_ledger(bool is_fresh, uint64_t patience,
                         const std::function<void(const Ledger&)>& read) {
  const uint64_t deadline = now() + patience;
  for (const uint64_t end = is_fresh ? ring_.head() : 0; books_.end_slot() < end;) {
    if (done_ || now() > deadline) return false;
    if (written_slot_ < end) ring_.wake_reader();
    nap(kMillisecond / 10);
  }
  return books_.lend_ledger(less_or_zero(deadline, now()), read);
}

void Writer::close_for_good() {
  last_slot_ = ring_.seal();
  close(nullptr);
  wait_until(kSecond, [&] { return is_done(); });
}

void Writer::close(const char* cause) {
  if (cause != nullptr) cause_ = cause;
  closing_ = true;
  ring_.wake_reader();
}

}  // namespace vramtrace::preload
