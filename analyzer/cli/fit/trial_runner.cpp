#include "analyzer/cli/fit/trial_runner.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <fstream>

#include "analyzer/analyses/steps.h"
#include "analyzer/base/strings.h"
#include "analyzer/cli/fit/process_tree.h"
#include "analyzer/cli/run.h"
#include "proto/settings.h"

namespace vramtrace {

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using trial::Progress;

constexpr size_t kMostOutputLines = 200;
// Simulated ranks need not wait for each other, so one may be many steps behind.
constexpr Clock::duration kPatienceForOtherRanks = 15s;
constexpr Clock::duration kLookAtLoopEvery = 10s;
constexpr int kLooksAtPyTorch = 6;

std::vector<std::string> last_lines(const fs::path& log) {
  std::deque<std::string> lines;
  std::ifstream file(log);
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    lines.push_back(printable(line.substr(line.rfind('\r') + 1)));  // A bar's last state.
    if (lines.size() > kMostOutputLines) lines.pop_front();
  }
  return {lines.begin(), lines.end()};
}

// Decides when a trial is over. Its processes stop by themselves, and say so.
class Watch {
 public:
  explicit Watch(fs::path folder) : folder_(std::move(folder)) {}

  const Progress& furthest() const { return furthest_; }

  bool is_over() {
    size_t running = 0;
    size_t stopped = 0;
    uint64_t work = 0;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "progress")) {
      Progress progress;
      if (!std::ifstream(entry.path()).read(reinterpret_cast<char*>(&progress), sizeof progress))
        continue;
      if (progress.steps >= furthest_.steps) furthest_ = progress;
      if (progress.state == Progress::State::kRanOut) return true;
      const bool is_alive = fs::exists("/proc" / entry.path().filename());
      stopped += progress.state != Progress::State::kRunning ? 1 : 0;
      running += progress.state == Progress::State::kRunning && is_alive ? 1 : 0;
      work += 1 + progress.steps + progress.backward_passes;
    }
    if (std::exchange(work_, work) != work) last_change_ = Clock::now();
    if (work == 0) return has_level_loop();
    // A rank reports from its first call of a model, so some may be yet to begin.
    const bool is_all = running == 0 && stopped > 0 && stopped >= expected_ranks();
    return is_all || (stopped > 0 && Clock::now() - last_change_ > kPatienceForOtherRanks);
  }

 private:
  Job read_so_far() const { return load_job({folder_ / "trace"}, {.newest_only = true}); }

  size_t expected_ranks() {
    if (ranks_ > 0) return ranks_;
    const Job job = read_so_far();
    for (const auto& process : job.processes)
      ranks_ = std::max<size_t>({ranks_, 1, process->world_size().value_or(1)});
    return ranks_;
  }

  // A job that is not PyTorch's marks no steps. It has shown enough once it is in a loop with a
  // level peak. PyTorch's may only be preparing, and is given longer.
  bool has_level_loop() try {
    if (Clock::now() - last_change_ < kLookAtLoopEvery) return false;
    last_change_ = Clock::now();
    uint64_t peak = 0;
    uint64_t calls = 0;
    bool has_loop = false;
    int looks_needed = 1;
    const Job job = read_so_far();
    for (const auto& process : job.processes) {
      for (const GpuUse& use : process->gpus) peak += use.highest.bytes;
      calls += process->state().now.call_count;
      if (process->uses_pytorch()) looks_needed = kLooksAtPyTorch;
      has_loop |= has_done_a_step(*process);
    }
    const bool is_at_work = std::exchange(calls_, calls) != calls;
    const bool is_level = std::exchange(peak_, peak) == peak && has_loop && is_at_work;
    level_looks_ = is_level ? level_looks_ + 1 : 0;
    return level_looks_ >= looks_needed;
  } catch (const std::runtime_error&) {
    return false;  // A process is only now making its files.
  }

  fs::path folder_;
  Progress furthest_;
  Clock::time_point last_change_ = Clock::now();
  uint64_t work_ = 0;
  size_t ranks_ = 0;
  uint64_t peak_ = 0;
  uint64_t calls_ = 0;
  int level_looks_ = 0;
};

}  // namespace

TrialRunner::TrialRunner(uint32_t steps, uint32_t passes,
                         const std::vector<std::string>& allowed_folders)
    : steps_(steps),
      passes_(passes),
      own_("vramtrace-fit"),
      path_(fs::canonical(own_.path())),
      guard_(path_, allowed_folders),
      recording_(recorder_variables({})) {}

Variables TrialRunner::variables_for(const Simulation& simulation, const fs::path& folder) const {
  Variables variables = recording_;
  variables.insert(simulation.variables().begin(), simulation.variables().end());
  variables[settings::kRunId] = settings::claim_trace_directory(folder / "trace", "fit");
  variables[settings::kOutput] = folder / "trace";
  variables[trial::kOrders] =
      fmt::format("{} {} {} {}", getpid(), steps_, passes_, (folder / "progress").string());
  // The trials share what they compile.
  variables["TORCHINDUCTOR_CACHE_DIR"] = path_ / "torchinductor_cache";
  variables["TRITON_CACHE_DIR"] = path_ / "triton";
  variables["WANDB_MODE"] = "disabled";
  variables["PYTHONUNBUFFERED"] = "1";
  guard_.add_variables(variables);
  return variables;
}

Trial TrialRunner::run(const Command& command, SimulateOptions machine,
                       const std::function<void(uint32_t)>& show_progress) {
  const fs::path folder = path_ / std::to_string(++count_);
  fs::create_directories(folder / "progress");
  fs::create_directories(folder / "gpus");
  machine.state = folder / "gpus";
  const Simulation simulation(machine);
  guard_.reset();

  Trial trial;
  Watch watch(folder);
  {
    ProcessTree job(command, variables_for(simulation, folder), folder / "output",
                    [&] { guard_.confine(); });
    do {
      show_progress(watch.furthest().steps);
      trial.status = job.wait(50ms);
    } while (!watch.is_over() && !trial.status);
  }
  trial.progress = watch.furthest();
  trial.output = last_lines(folder / "output");
  trial.job = std::make_shared<Job>(load_job({folder / "trace"}));
  judge_trial(trial);
  return trial;
}

}  // namespace vramtrace
