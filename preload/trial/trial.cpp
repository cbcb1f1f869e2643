#include "preload/trial/trial.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string>

#include "preload/writer/trace.h"
#include "proto/ledger.h"
#include "proto/trial.h"

namespace vramtrace::preload::trial {

namespace {

using vramtrace::trial::Progress;

// Beyond any accumulation of gradients, and beyond most generated sequences.
constexpr uint32_t kMostBackwardPassesInAStep = 512;
constexpr uint32_t kMostPassesInAStep = 20'000;
// After this, as many passes as steps are enough.
constexpr uint64_t kTimeForFurtherPasses = 15 * kSecond;

// What the ledger says now.
struct Standing {
  ledger::Moment now;
  bool job_marks_steps = false;
  bool ran_out = false;
  uint64_t live_bytes = 0;
  uint64_t peak_bytes = 0;
};

class Trial {
 public:
  // Null outside a trial.
  static Trial* find() {
    static Trial* const trial = []() -> Trial* {
      const char* orders = std::getenv(vramtrace::trial::kOrders);
      return orders != nullptr ? new Trial(orders) : nullptr;
    }();
    return trial;
  }

  void note_optimizer() { has_optimizer_ = true; }

  // A step ends where the job says so, or else at an optimizer's step, or else with backward().
  void after(std::optional<Mark> mark) {
    const std::lock_guard lock(mutex_);
    const Standing standing = read_standing();
    const ledger::Moment& now = standing.now;
    progress_.backward_passes = standing.job_marks_steps ? 0 : now.step;
    has_optimizer_ = has_optimizer_ || !mark;
    if (standing.job_marks_steps) {
      if (mark == Mark::kStep) count_step(standing, ++marked_steps_);
    } else if (!mark) {
      // A GAN's second optimizer steps in the same turn of the loop.
      if (now.step > last_step_.step || (now.step == 0 && now.pass > last_step_.pass))
        count_step(standing, ++optimizer_steps_);
    } else if (!has_optimizer_ && mark == Mark::kBackwardEnd) {
      count_step(standing, now.step);
    } else if (!has_optimizer_ && now.step == 0 && now.pass > progress_.steps) {
      count_pass(standing);
    }
    if (standing.ran_out) {
      progress_.state = Progress::State::kRanOut;
    } else if (now.step - last_step_.step > kMostBackwardPassesInAStep ||
               now.pass - last_step_.pass > kMostPassesInAStep) {
      progress_.state = Progress::State::kGaveUp;
    }
    report();
    while (progress_.state != Progress::State::kRunning) {
      if (kill(owner_, 0) != 0) kill(getpid(), SIGKILL);
      sleep(1);
    }
  }

 private:
  explicit Trial(const char* orders) {
    char* rest = nullptr;
    owner_ = static_cast<pid_t>(std::strtol(orders, &rest, 10));
    steps_ = std::strtoul(rest, &rest, 10);
    passes_ = std::strtoul(rest, &rest, 10);
    folder_ = *rest != '\0' ? rest + 1 : rest;
  }

  static Standing read_standing() {
    Standing standing;
    trace::read_ledger(true, 60 * kSecond, [&](const Ledger& ledger) {
      const ledger::State& state = ledger.state();
      standing = {state.now, state.job_marks_steps};
      standing.ran_out = std::ranges::any_of(
          state.failures, [](auto& failures) { return failures.memory == Memory::kTensor; });
      for (size_t device = 0; device < format::kMaxDevices; ++device) {
        standing.live_bytes += state.devices[device].now.live();
        standing.peak_bytes += state.devices[device].peak.live();
      }
    });
    return standing;
  }

  void count_step(const Standing& standing, uint32_t steps) {
    progress_.steps = steps;
    last_step_ = standing.now;
    if (standing.peak_bytes > peak_bytes_ + peak_bytes_ / 100) {
      peak_bytes_ = standing.peak_bytes;
      progress_.last_growing_step = steps;
    }
    if (steps >= steps_) progress_.state = Progress::State::kDone;
  }

  // A job that only calls its models has a step in each pass. While a pass begins with more than
  // any before it, as when text is generated, the worst is yet to come: it gets as many again.
  void count_pass(const Standing& standing) {
    const ledger::Moment& now = standing.now;
    if (progress_.steps == 0) first_pass_ns_ = now.time_ns;
    // The second pass begins with the first one's results.
    if (standing.live_bytes > live_bytes_ && now.pass > 2) last_rising_pass_ = now.pass;
    live_bytes_ = std::max(live_bytes_, standing.live_bytes);
    const bool is_slow = now.time_ns - first_pass_ns_ > kTimeForFurtherPasses;
    if (now.pass > std::max({is_slow ? steps_ : passes_, 2 * last_rising_pass_, 2U})) {
      progress_.state = Progress::State::kDone;
    } else {
      progress_.steps = now.pass;
    }
  }

  void report() const {
    const std::string path = folder_ + "/" + std::to_string(getpid());
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || write(file, &progress_, sizeof progress_) < 0)
      trace::note("the trial could not report its progress");
    if (file >= 0) close(file);
  }

  pid_t owner_;
  uint32_t steps_;
  uint32_t passes_;
  std::string folder_;

  std::atomic<bool> has_optimizer_ = false;
  std::mutex mutex_;
  Progress progress_;
  ledger::Moment last_step_;
  uint32_t optimizer_steps_ = 0;
  uint32_t marked_steps_ = 0;
  uint32_t last_rising_pass_ = 0;
  uint64_t first_pass_ns_ = 0;
  uint64_t live_bytes_ = 0;
  uint64_t peak_bytes_ = 0;
};

}  // namespace

void after_mark(Mark mark) {
  if (Trial* trial = Trial::find()) trial->after(mark);
}

void note_optimizer() {
  if (Trial* trial = Trial::find()) trial->note_optimizer();
}

void after_optimizer_step() {
  if (Trial* trial = Trial::find()) trial->after(std::nullopt);
}

}  // namespace vramtrace::preload::trial
