#include "preload/writer/bookkeeper.h"

#include <utility>

#include "preload/base/background_thread.h"
#include "proto/framing.h"

namespace vramtrace::preload {

namespace {

// The ledger's longest tasks take time in proportion to its blocks, so the queue may grow with
// them.
constexpr size_t kLeastQueue = 1 << 16;
constexpr size_t kQueueForBlock = 2;

}  // namespace

void Bookkeeper::start() {
  start_background_thread("vramtrace-books", [this] {
    try {
      serve();
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
      changed_.notify_all();
    }
  });
}

void Bookkeeper::serve() {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return is_stopping_ || !tasks_.empty(); });
    if (is_stopping_) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    if (task.is_checkpoint) {
      // Only this thread changes the ledger, so it reads with no lock.
      std::string stored = file_header();
      BlockEncoder().append(BlockKind::kCheckpoint, ledger_.checkpoint(), stored);
      lock.lock();
      checkpoint_ = std::move(stored);
    } else {
      {
        const std::lock_guard changing(ledger_mutex_);
        for (const Event& event : task.events) ledger_.apply(event);
      }
      end_slot_ = task.end_slot;
      lock.lock();
      waiting_events_ -= task.events.size();
      live_blocks_ = std::max(live_blocks_, ledger_.live_block_count());
      task.events.clear();
      if (spare_.capacity() == 0) spare_ = std::move(task.events);
    }
    changed_.notify_all();
  }
}

void Bookkeeper::wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& condition) {
  changed_.wait(lock, [&] { return failure_ || condition(); });
  if (failure_) std::rethrow_exception(failure_);
}

void Bookkeeper::add(std::vector<Event>& events, uint64_t end_slot) {
  std::unique_lock lock(mutex_);
  wait(lock, [&] { return waiting_events_ < kLeastQueue + kQueueForBlock * live_blocks_; });
  waiting_events_ += events.size();
  tasks_.push_back({std::exchange(events, std::exchange(spare_, {})), end_slot});
  changed_.notify_all();
}

void Bookkeeper::ask_for_checkpoint() {
  const std::lock_guard lock(mutex_);
  tasks_.push_back({.is_checkpoint = true});
  changed_.notify_all();
}

std::optional<std::string> Bookkeeper::take_checkpoint(bool waits) {
  std::unique_lock lock(mutex_);
  wait(lock, [&] { return !waits || checkpoint_; });
  return std::exchange(checkpoint_, std::nullopt);
}

void Bookkeeper::stop() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  changed_.notify_all();
}

bool Bookkeeper::lend_ledger(uint64_t patience, const std::function<void(const Ledger&)>& read) {
  const std::unique_lock lock(ledger_mutex_, std::chrono::nanoseconds(patience));
  if (lock) read(ledger_);
  return lock.owns_lock();
}

}  // namespace vramtrace::preload
