// A census runs on whichever thread has the GIL, which also keeps two from overlapping:
//
// - The main thread, in a pending call, each time that the job has made a quarter more tensors or
//   has a quarter more bytes. So even a job of a few milliseconds is looked at while it runs.
// - A thread of the recorder, for a main thread that is blocked, for long runs and for requests.
// - The main thread again, in an exit handler of Python's. That then closes the gate: a thread
//   that asks for the GIL while the interpreter shuts down can abort the process.
#include "preload/census/schedule.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "preload/base/background_thread.h"
#include "preload/base/config.h"
#include "preload/base/safe_memory.h"
#include "preload/base/waiting.h"
#include "preload/census/census.h"
#include "preload/census/compiled_lines.h"
#include "preload/census/model_trees.h"
#include "preload/census/suspects.h"
#include "preload/cuda/lifetime.h"
#include "preload/stacks/python_stack.h"
#include "preload/writer/guard.h"
#include "preload/writer/records.h"

namespace vramtrace::preload::census {

namespace {

using Reason = Census::Reason;

constexpr uint64_t kLongestPause = 250 * kMillisecond;
constexpr uint64_t kShortestSearch = 50 * kMillisecond;
// Pauses get a hundredth of the run, and of a minute at the least.
constexpr uint64_t kLeastRun = 60 * kSecond;
// Growth leaves this much of that for running out of memory.
constexpr uint64_t kReserve = 200 * kMillisecond;
constexpr uint64_t kWriterPatience = 50 * kMillisecond;
// On a slow file system, the main thread stops waiting for the writer after this many tries.
constexpr int kMostLateLooks = 3;
// A look reads every block and stack. Past this many, the recorder's thread does that alone.
constexpr size_t kMostForMainThread = 20'000;

class Schedule {
 public:
  explicit Schedule(const Python& python) : python_(python) {}

  void start() {
    start_background_thread("vramtrace-keep", [this] { serve(); });
    queue_call();
  }

  void ask_for_look() {
    if (late_looks_ < kMostLateLooks && !is_large_) queue_call();
    if (thread_id() != static_cast<uint32_t>(pid_) || is_large_) wake(wakes_);
  }

  // Taking the GIL here could deadlock on a lock that the caller holds, so the recorder's thread
  // does.
  bool search_and_wait(Reason reason, uint64_t patience) {
    if (python_.has_gil()) return search(reason);
    const uint64_t written = written_;
    const uint64_t ticket = ++(reason == Reason::kRequest ? requests_ : failures_).asked;
    wake(wakes_);
    const Tickets& tickets = reason == Reason::kRequest ? requests_ : failures_;
    const uint64_t limit = now() + patience;
    wait_until(patience, [&] { return tickets.served >= ticket || is_closed_ || now() > limit; });
    return written_ != written;
  }

  uint16_t read_model(Object model) {
    if (!is_usable() || !python_.has_gil()) return 0;
    trees_.note_call(model);
    return trees_.is_in_eval_mode(model) ? kEvaluation : 0;
  }

  void ask_for_source(const std::string& file, uint32_t line) {
    if (compiled_lines_.ask(file, line)) queue_call();
  }

  void ask_for_search() {
    is_search_due_ = true;
    queue_call();
  }

  void note_failure() { has_unsearched_failure_ = true; }

  void in_pending_call() {
    is_call_queued_ = false;
    if (!is_usable()) return;
    if (!std::exchange(has_exit_handler_, true)) add_exit_handler();
    compiled_lines_.write(python_);
    if (is_search_due_.exchange(false)) search(Reason::kRequest);
    if (!is_large_ && look(false)) search(Reason::kGrowth);
  }

  void at_python_exit() {
    if (getpid() != pid_) return;
    // An exception that nobody caught still has its frames.
    if (is_usable() && (has_unsearched_failure_ || look(true))) search(Reason::kExit);
    is_closed_ = true;
    if (!wants_gil_) return;
    void* thread = python_.release_gil();
    wait_until(5 * kSecond, [&] { return !wants_gil_; });
    python_.retake_gil(thread);
  }

 private:
  struct Tickets {
    std::atomic<uint64_t> asked = 0;
    std::atomic<uint64_t> served = 0;
  };

  bool is_usable() const {
    return !is_closed_ && cuda::is_tracking() && !cuda::has_shut_down() && !python::is_finalizing();
  }

  void queue_call();
  void add_exit_handler();

  void serve() {
    const std::string request = trace::folder() + "/" + std::string(format::kRequestFile);
    for (uint32_t seen = 0; !is_closed_ && !trace::is_stopped(); seen = wakes_) {
      const bool has_work =
          requests_.asked > requests_.served || failures_.asked > failures_.served;
      if (!has_work) sleep_on(wakes_, seen, kSecond);
      guarded([&] {
        serve(failures_, Reason::kOutOfMemory);
        if (access(request.c_str(), F_OK) == 0 && unlink(request.c_str()) == 0) ++requests_.asked;
        serve(requests_, Reason::kRequest);
        // The writer brings the ledger up to date by itself, every few seconds.
        if (is_usable() && look(false, wakes_ != seen)) search_on_own_thread(Reason::kGrowth);
      });
    }
  }

  void serve(Tickets& tickets, Reason reason) {
    const uint64_t asked = tickets.asked;
    if (asked == tickets.served) return;
    search_on_own_thread(reason);
    tickets.served = asked;
  }

  void search_on_own_thread(Reason reason) {
    // A collection that gave up the GIL has taken its lists apart.
    constexpr int kTries = 20;
    for (int tries = 0; tries < kTries && time_for(reason) > 0; ++tries) {
      wants_gil_ = true;
      bool is_over = true;
      if (is_usable()) {
        const int before = python_.take_gil();
        is_over = !python::Thread().is_collecting();
        search(reason);
        python_.return_gil(before);
      }
      wants_gil_ = false;
      if (is_over) return;
      nap(10 * kMillisecond);
    }
  }

  bool look(bool is_end, bool is_fresh = true) {
    if (!is_end && time_for(Reason::kGrowth) == 0) return false;
    const std::unique_lock lock(suspects_mutex_, std::chrono::nanoseconds(kWriterPatience));
    if (!lock) return false;
    suspects_.learn_new_stacks();
    bool is_due = false;
    const bool has_seen = trace::read_ledger(is_fresh, kWriterPatience, [&](const Ledger& ledger) {
      is_due = suspects_.look(ledger, is_end);
      is_large_ = ledger.live_block_count() + ledger.state().stacks.size() > kMostForMainThread;
    });
    late_looks_ = has_seen ? 0 : late_looks_ + 1;
    return is_due;
  }

  // The user who asks, and a job that is over, are never refused.
  uint64_t time_for(Reason reason) const {
    if (reason == Reason::kRequest || reason == Reason::kExit) return kLongestPause;
    const uint64_t left = less_or_zero(std::max(now(), kLeastRun) / 100,
                                       spent_ + (reason == Reason::kGrowth ? kReserve : 0));
    return left < kShortestSearch ? 0 : std::min(left, kLongestPause);
  }

  // The caller has the GIL.
  bool search(Reason reason) {
    const uint64_t start = now();
    const uint64_t time = time_for(reason);
    if (time == 0 || !is_usable() || python::Thread().is_collecting() ||
        !trace::records_have_room())
      return false;
    try {
      compiled_lines_.write(python_);
      if (reason == Reason::kOutOfMemory) trees_.read_moving_models();
      uint32_t step = 0;
      std::optional<Blocks> blocks = live_blocks(reason, step);
      if (!blocks) return false;
      Census census = take_census(python_, *blocks, start + time);
      prune(census);
      census.time_ns = start;
      census.step = step;
      census.reason = reason;
      census.pause_ns = now() - start;
      spent_ += census.pause_ns;
      trace::write_record(record::encode(census));
    } catch (const std::exception& error) {
      is_closed_ = true;
      trace::note(std::string("the search for keepers has stopped: ") + error.what());
      return false;
    }
    if (reason == Reason::kOutOfMemory) has_unsearched_failure_ = false;
    if (reason == Reason::kRequest) trace::flush_soon();
    ++written_;
    return true;
  }

  std::optional<Blocks> live_blocks(Reason reason, uint32_t& step) {
    std::optional<Blocks> blocks;
    const std::unique_lock lock(suspects_mutex_, std::chrono::nanoseconds(kWriterPatience));
    if (!lock) return blocks;
    suspects_.learn_new_stacks();
    trace::read_ledger(true, kWriterPatience, [&](const Ledger& ledger) {
      // Another thread may have searched while this one waited for the GIL.
      if (!suspects_.look(ledger, reason != Reason::kGrowth) && reason == Reason::kGrowth) return;
      const bool is_for_growth =
          reason == Reason::kGrowth || (reason == Reason::kExit && !has_unsearched_failure_);
      blocks = suspects_.take_blocks(ledger, !is_for_growth);
      step = ledger.state().now.step;
    });
    return blocks;
  }

  const Python& python_;
  const pid_t pid_ = getpid();
  std::timed_mutex suspects_mutex_;
  Suspects suspects_;
  ModelTrees trees_{python_};
  CompiledLines compiled_lines_;
  Tickets requests_;
  Tickets failures_;
  std::atomic<uint32_t> wakes_ = 0;
  std::atomic<uint64_t> spent_ = 0;
  std::atomic<uint64_t> written_ = 0;
  std::atomic<int> late_looks_ = 0;
  std::atomic<bool> is_large_ = false;
  std::atomic<bool> is_call_queued_ = false;
  std::atomic<bool> is_search_due_ = false;
  std::atomic<bool> has_unsearched_failure_ = false;
  std::atomic<bool> is_closed_ = false;
  std::atomic<bool> wants_gil_ = false;
  bool has_exit_handler_ = false;
};

constinit std::atomic<Schedule*> schedule = nullptr;
// One more than each ceiling, so 0 is none.
constinit std::array<std::atomic<uint64_t>, format::kMaxDevices> past_ceilings = {};

void Schedule::queue_call() {
  const auto call = [](void* self) {
    guarded([&] { static_cast<Schedule*>(self)->in_pending_call(); });
    return 0;
  };
  if (is_usable() && !is_call_queued_.exchange(true) && python_.add_pending_call(call, this) != 0)
    is_call_queued_ = false;
}

// Python makes its pending calls before it runs its exit handlers, so this is never too late.
void Schedule::add_exit_handler() {
  constexpr int kNoArguments = 4;
  static constexpr Python::Method kHandler = {"vramtrace_at_exit",
                                              [](Object /*self*/, Object /*arguments*/) {
                                                guarded([] { schedule.load()->at_python_exit(); });
                                                return schedule.load()->python_.build_value("");
                                              },
                                              kNoArguments, nullptr};
  // The collector may run here, and the tensors that it frees must be recorded.
  const ScopedValue outside(this_thread.in_recorder, false);
  const Object module = python_.import_module("atexit");
  const Object handler = module != 0 ? python_.new_function(&kHandler, 0, 0) : 0;
  const Object result = handler != 0 ? python_.call_method(module, "register", "O", handler) : 0;
  if (result == 0) {
    python_.clear_error();
    is_closed_ = true;
  }
  for (const Object object : {result, handler, module}) python_.release(object);
}

void start() {
  if (!config().keepers || python::interpreter() == nullptr) return;
  const Python* python = Python::find();
  if (python == nullptr) return trace::note("keepers are not named: this Python is not supported");
  if (!SafeMemory::is_allowed())
    return trace::note("keepers are not named: the system forbids process_vm_readv");
  schedule = new Schedule(*python);
  trace::write_record(record::encode(record::Fact{"keepers", "on"}));
  schedule.load()->start();
}

// Returns whether `value` has grown by a quarter since it last did.
bool has_grown(std::atomic<uint64_t>& next, uint64_t value) {
  if (value < next.load(std::memory_order_relaxed)) return false;
  next.store(value + value / 4, std::memory_order_relaxed);
  return true;
}

}  // namespace

void search_above(const Ceilings& ceilings) {
  for (size_t device = 0; device < ceilings.size(); ++device)
    past_ceilings[device] = ceilings[device] + 1;
}

void note_tensor(int device, uint64_t live_bytes) {
  // After this many, the recorder's thread has had time to look. Threads may lose a count.
  constexpr uint64_t kYoungJob = 1 << 18;
  static constinit std::atomic<uint64_t> tensors = 0;
  static constinit std::atomic<uint64_t> next_tensors = 16;
  static constinit std::atomic<uint64_t> next_bytes = 16 << 20;
  static constinit std::atomic<bool> has_started = false;
  if (!has_started.load(std::memory_order_relaxed) && !has_started.exchange(true)) start();
  Schedule* current = schedule.load(std::memory_order_acquire);
  if (current == nullptr) return;
  const uint64_t count = tensors.load(std::memory_order_relaxed);
  if (count < kYoungJob) tensors.store(count + 1, std::memory_order_relaxed);
  if (has_grown(next_tensors, count) || has_grown(next_bytes, live_bytes)) current->ask_for_look();
  std::atomic<uint64_t>& past = past_ceilings[device];
  if (past.load(std::memory_order_relaxed) != 0 && has_grown(past, live_bytes))
    current->ask_for_search();
}

uint16_t read_model(const void* model) {
  Schedule* current = schedule.load(std::memory_order_acquire);
  return current != nullptr && model != nullptr
             ? current->read_model(reinterpret_cast<Object>(model))
             : 0;
}

void ask_for_source(const std::string& file, uint32_t line) {
  if (Schedule* current = schedule) current->ask_for_source(file, line);
}

void search_after_failure() {
  Schedule* current = schedule;
  if (current == nullptr) return;
  current->note_failure();
  current->search_and_wait(Reason::kOutOfMemory, 2 * kLongestPause);
}

bool search_now() {
  Schedule* current = schedule;
  return current != nullptr && current->search_and_wait(Reason::kRequest, 10 * kSecond);
}

}  // namespace vramtrace::preload::census
