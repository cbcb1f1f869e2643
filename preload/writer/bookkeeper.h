// The thread that keeps the ledger. With a million live blocks a checkpoint takes half a second,
// and the writer must go on emptying the ring meanwhile, or the job would wait.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "proto/ledger.h"

namespace vramtrace::preload {

class Bookkeeper {
 public:
  // These are for the writer's thread. They pass on what the bookkeeper's has thrown.

  void start();
  // Takes the events, and leaves an empty vector. Waits when it is too far behind.
  void add(std::vector<Event>& events, uint64_t end_slot);
  // For one that stands for the events added so far.
  void ask_for_checkpoint();
  // A segment's header and first block.
  std::optional<std::string> take_checkpoint(bool waits);
  void stop();

  // These are for any thread.

  // The ledger has every event before it.
  uint64_t end_slot() const { return end_slot_; }
  // Returns false when the ledger was busy for longer than `patience`.
  bool lend_ledger(uint64_t patience, const std::function<void(const Ledger&)>& read);

 private:
  struct Task {
    std::vector<Event> events;
    uint64_t end_slot = 0;
    bool is_checkpoint = false;
  };

  void serve();
  void wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& condition);

  std::timed_mutex ledger_mutex_;
  Ledger ledger_;
  std::atomic<uint64_t> end_slot_ = 0;

  std::mutex mutex_;  // For the rest.
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  size_t waiting_events_ = 0;
  size_t live_blocks_ = 0;
  std::vector<Event> spare_;
  std::optional<std::string> checkpoint_;
  std::exception_ptr failure_;
  bool is_stopping_ = false;
};

}  // namespace vramtrace::preload
