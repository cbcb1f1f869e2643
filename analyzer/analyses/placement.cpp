#include "analyzer/analyses/placement.h"

#include <algorithm>
#include <set>
#include <span>

#include "analyzer/analyses/tuning.h"

namespace vramtrace {

namespace {

using Verdict = Placement::Verdict;

using namespace tuning;

// Null when there is neither work nor memory anywhere.
const Placement* choose_home(std::span<const Placement> placements) {
  const auto rank = [](const Placement& placement) {
    const Workload& load = placement.workload;
    const uint64_t kernels = load.kernels;
    const bool is_ranks_own = placement.process->local_rank == placement.ordinal();
    // A checkpoint's copies can outnumber a short run's kernels. Where no GPU has more than trivial
    // work, the launcher's hint decides.
    return std::tuple(kernels > kTrivialKernels ? kernels : 0,
                      load.total > kCallsOfLargeStep ? load.total : 0,
                      is_ranks_own && load.total > 0, kernels, load.total, load.allocations);
  };
  const auto best = std::ranges::max_element(placements, {}, rank);
  if (best == placements.end()) return nullptr;
  return best->workload.total + best->workload.allocations > 0 ? &*best : nullptr;
}

// Judges the GPUs of one process other than its home.
class PlacementJudge {
 public:
  PlacementJudge(const Placement& home, const std::set<std::string>& homes)
      : process_(*home.process), home_(home), homes_(homes) {
    for (const Activity& activity : process_.activities) {
      if (activity.device != home.ordinal() || activity.count < kLoopTurns) continue;
      if (!activity.computes()) continue;
      if (main_loop_ == nullptr || activity.length() > main_loop_->length()) main_loop_ = &activity;
    }
  }

  Verdict verdict(const Placement& placement) const {
    if (is_shared(placement.ordinal())) return Verdict::kIntended;
    const Verdict by_work = verdict_by_work(placement);
    if (by_work != Verdict::kUnused && by_work != Verdict::kBrief) return by_work;
    if (is_transient(placement)) return Verdict::kTransient;
    if (is_too_early(placement)) return Verdict::kTooEarly;
    return is_storage(placement) ? Verdict::kStorage : by_work;
  }

 private:
  Verdict verdict_by_work(const Placement& placement) const {
    const Workload& load = placement.workload;
    if (load.total == 0) return Verdict::kUnused;
    const uint16_t ordinal = placement.ordinal();
    const bool is_another_ranks =
        process_.local_rank == home_.ordinal() && homes_.contains(process_.gpu_key(ordinal));
    const uint64_t times_less = home_.workload.total / load.total;
    if (is_sustained(placement)) {
      return is_another_ranks && times_less >= kTrickleWorkRatio ? Verdict::kTrickle
                                                                 : Verdict::kIntended;
    }
    const uint64_t kernels = load.kernels;
    const uint64_t home_kernels = home_.workload.kernels;
    if (kernels <= kTrivialKernels && !runs_a_model(ordinal)) {
      const bool works_at_home = kernels == 0 ? home_kernels > 0 || times_less >= kHomeWorkRatio
                                              : home_kernels >= kHomeWorkRatio * kernels;
      return works_at_home || is_another_ranks ? Verdict::kBrief : Verdict::kIntended;
    }
    // Such as a model that every rank builds on GPU 0 before it moves it.
    const bool before_main_loop =
        main_loop_ != nullptr && load.last.call_count <= main_loop_->first.call_count;
    if (is_another_ranks && before_main_loop && times_less >= kHomeWorkRatio)
      return Verdict::kBrief;
    return times_less >= kMinorWorkRatio ? Verdict::kMinor : Verdict::kIntended;
  }

  // Some call there recurs through half of the home GPU's main loop, or of its working time.
  bool is_sustained(const Placement& placement) const {
    const uint16_t ordinal = placement.ordinal();
    const ledger::Device& here = process_.device(ordinal);
    const ledger::Device& home = process_.device(home_.ordinal());
    const Workload& load = placement.workload;
    if (load.total > load.with_stack && here.work_intervals >= kLoopTurns &&
        here.work_intervals * 2 >= home.work_intervals) {
      return true;
    }
    if (main_loop_ == nullptr) return false;
    return process_.has_activity([&](const Activity& activity) {
      if (activity.device != ordinal || !activity.is_work() || activity.count < 2) return false;
      // The loop's last known turn may only be the last of the thousand calls that were written.
      const uint64_t overlap =
          less_or_zero(activity.last.call_count,
                       std::max(activity.first.call_count, main_loop_->first.call_count));
      return overlap * 2 >= main_loop_->length() &&
             (activity.first.call_count <= main_loop_->last.call_count ||
              activity.length() * 2 >= process_.state().now.call_count);
    });
  }

  bool runs_a_model(uint16_t ordinal) const {
    return process_.has_activity([&](const Activity& activity) {
      return activity.device == ordinal && activity.is_kernel() &&
             process_.stacks.phase(activity.stack) == Phase::kForward;
    });
  }

  // PyTorch and NCCL enable peer access unasked, at any copy between two GPUs, and JAX as it
  // starts.
  bool is_shared(uint16_t ordinal) const {
    return std::ranges::any_of(process_.records->sharings, [&](const trace::Sharing& sharing) {
      if (sharing.device != ordinal && sharing.peer_device != ordinal) return false;
      const Blame& blame = process_.stacks.blame(sharing.stack);
      const bool is_unasked = sharing.kind == trace::Sharing::Kind::kPeerAccess &&
                              (blame.is_by_pytorch() || blame.is_by_jax());
      return !blame.is_by_nccl() && !is_unasked;
    });
  }

  bool is_transient(const Placement& placement) const {
    const ledger::Device& device = process_.device(placement.ordinal());
    return device.open_contexts == 0 && device.last_context_close.time_ns != 0 &&
           device.last_context_close.call_count * 2 < process_.state().now.call_count;
  }

  bool is_too_early(const Placement& placement) const {
    if (process_.has_succeeded() || process_.state().finished_steps >= kMany) return false;
    // The rest of a model that is split over two GPUs waits there for the first step to reach it.
    const bool blocks_wait = placement.use->peak.live_bytes() > 0;
    return home_.workload.total < (blocks_wait ? kCallsOfLargeStep : kCallsOfRealWork);
  }

  // A copy from another GPU is counted where it is issued, so its source may show no work at all.
  bool is_storage(const Placement& placement) const {
    if (home_.workload.copies < kLoopTurns || main_loop_ == nullptr) return false;
    const trace::Context* context = placement.use->context;
    if (context != nullptr && context->choices_visible && !context->last_choice &&
        process_.stacks.blame(context->stack).api != "cudaSetDevice") {
      return false;  // The thread was there by default, not by choice.
    }
    return process_.has_activity([&](const Activity& activity) {
      const ledger::StackTotals* totals = activity.totals;
      return totals != nullptr && totals->device == placement.ordinal() &&
             totals->memory != Memory::kTensor &&
             process_.stacks.blame(totals->stack).library.empty() &&
             (totals->live.blocks > 0 || totals->last_freeing_stack == 0 ||
              totals->last_free_call_count >= main_loop_->last.call_count);
    });
  }

  const Process& process_;
  const Placement& home_;
  const std::set<std::string>& homes_;
  const Activity* main_loop_ = nullptr;  // Of the home GPU's recurring calls, the longest-lasting.
};

}  // namespace

std::vector<Placement> judge_placements(const Job& job) {
  std::vector<std::vector<Placement>> by_process;
  std::set<std::string> homes;
  for (const auto& process : job.processes) {
    std::vector<Placement>& own = by_process.emplace_back();
    for (const GpuUse& use : process->gpus) {
      if (!use.had_context) continue;
      own.push_back({process.get(), &use, nullptr, workload_of(process->state(), use.gpu.ordinal)});
    }
    if (const Placement* home = choose_home(own)) homes.insert(process->gpu_key(home->ordinal()));
  }
  std::vector<Placement> placements;
  for (std::vector<Placement>& own : by_process) {
    const Placement* home = choose_home(own);
    for (Placement& placement : own) {
      // The work of a process whose events were lost may have been anywhere.
      if (home == nullptr && !placement.process->damaged) placement.verdict = Verdict::kIdle;
      if (home != nullptr) placement.home = home->use;
      if (home != nullptr && home != &placement)
        placement.verdict = PlacementJudge(*home, homes).verdict(placement);
      placements.push_back(placement);
    }
  }
  return placements;
}

}  // namespace vramtrace
