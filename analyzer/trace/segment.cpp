#include "analyzer/trace/segment.h"

#include <utility>

#include "proto/event_codec.h"

namespace vramtrace::trace {

void SegmentReader::fill(Batch& batch) {
  // Enough to be worth a thread, and little enough to stay in the processor's cache.
  constexpr size_t kBatchEvents = 16384;
  constexpr size_t kBatchParts = 64;
  batch.count = 0;
  try {
    for (size_t events = 0; events < kBatchEvents && batch.count < kBatchParts;) {
      const std::optional<Block> block = file_.next();
      batch.is_last = !block;
      if (!block) return;
      if (batch.count == batch.parts.size()) batch.parts.emplace_back();
      Part& part = batch.parts[batch.count];
      part.checkpoint.reset();
      if (block->kind == BlockKind::kCheckpoint) {
        part.checkpoint = block->message;
        events += block->message.size() / sizeof(Event);
      } else if (block->kind == BlockKind::kEvents) {
        part.end_slot = decode_events(block->message, part.events);
        events += part.events.capacity();
      } else {
        continue;
      }
      ++batch.count;
    }
  } catch (const std::exception&) {
    batch.is_last = true;
    batch.failure = std::current_exception();
  }
}

const SegmentReader::Part* SegmentReader::next() {
  while (taken_ == current_.count) {
    if (current_.failure) std::rethrow_exception(current_.failure);
    if (current_.is_last) return nullptr;
    filling_.valid() ? filling_.get() : fill(ahead_);
    std::swap(current_, ahead_);
    taken_ = 0;
    // Where no thread can be started, it runs when it is waited for.
    if (!current_.is_last) filling_ = std::async([this] { fill(ahead_); });
  }
  return &current_.parts[taken_++];
}

}  // namespace vramtrace::trace
