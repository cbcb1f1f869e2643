// The blocks of a segment, in order. Another thread decodes the next ones while these are replayed.
#pragma once

#include <exception>
#include <filesystem>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "proto/event.h"
#include "proto/framing.h"

namespace vramtrace::trace {

class SegmentReader {
 public:
  struct Part {
    std::optional<std::string> checkpoint;  // With one, the rest means nothing.
    std::vector<Event> events;
    uint64_t end_slot = 0;
  };

  explicit SegmentReader(const std::filesystem::path& path) : file_(path) {}

  // Valid until the next call, and null at the end. Throws std::runtime_error at a malformed block.
  const Part* next();

  // Only after the end.
  const BlockReader& file() const { return file_; }

 private:
  struct Batch {
    std::vector<Part> parts;  // Those past `count` only keep their memory.
    size_t count = 0;
    bool is_last = false;
    std::exception_ptr failure;  // After the parts.
  };

  void fill(Batch& batch);

  BlockReader file_;
  Batch current_;
  Batch ahead_;
  size_t taken_ = 0;
  std::future<void> filling_;  // Last, since its end waits for the thread.
};

}  // namespace vramtrace::trace
