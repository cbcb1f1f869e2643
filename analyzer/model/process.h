// One process of the job.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/blame/blame.h"
#include "analyzer/model/account.h"
#include "analyzer/model/activity.h"
#include "analyzer/model/scope.h"
#include "analyzer/trace/reader.h"

namespace vramtrace {

inline constexpr std::string_view kNoEndWarning =
    "the trace has no end: the process was killed, or is still running";

struct Gpu {
  uint32_t index = 0;  // As nvidia-smi numbers it, or the ordinal without NVML.
  uint16_t ordinal = 0;
  std::string uuid;
  std::string name;
  uint64_t total_bytes = 0;
  bool is_integrated = false;
};

// A GPU on which the process had a context or memory.
struct GpuUse {
  Gpu gpu;
  const trace::Context* context = nullptr;  // The first. Null when its record was lost.
  bool had_context = true;                  // Pools and virtual memory need none.
  uint64_t max_tensor_bytes = 0;
  HighestTotal highest;  // What reports call the peak.
  Account peak;          // At the most live bytes.
  Account end;
  std::optional<Account> at;  // At the moment that --at names.
};

// An empty one when its record was lost.
inline trace::Context context_of(const GpuUse& use) {
  return use.context != nullptr ? *use.context : trace::Context{.device = use.gpu.ordinal};
}

// The stack that holds most there at the peak, or else the one that opened the context.
inline uint32_t stack_behind(const GpuUse& use) {
  return use.peak.lines.empty() ? context_of(use).stack : use.peak.lines[0].blame->stack;
}

// Accounts point into it, so it stays where it is.
class Process {
 public:
  // `at_unix_ns` is the time of the trace's snapshot.
  Process(trace::ProcessTrace trace, Code& code, std::optional<uint64_t> at_unix_ns = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  const Identity& identity() const { return *records->identity; }
  const std::string& host() const { return identity().host; }
  const ledger::State& state() const { return ledger.state(); }
  const ledger::Device& device(uint16_t ordinal) const { return state().devices[ordinal]; }
  // Of a block, a holding or a generation.
  const ledger::StackTotals& totals_of(const auto& part) const {
    return state().stacks[part.totals];
  }
  // Some of what it did is not in the trace, or was not read.
  bool is_cut_short() const { return records->recording_stopped || damaged; }
  bool is_complete() const { return records->exit && !is_cut_short(); }
  bool has_succeeded() const { return records->exit && records->exit->status == 0; }
  bool has_failed() const { return records->exit && !has_succeeded() && ending_is_its_own(); }
  // Whether how it ended tells how its work went.
  bool ending_is_its_own() const;
  bool has_activity(const auto& matches) const { return std::ranges::any_of(activities, matches); }
  uint64_t duration_ns() const;
  bool has_exited_before(uint64_t unix_ns) const;  // False when no exit was recorded.
  bool uses_pytorch() const;
  bool has_own_pool() const { return records->fact(kJobPoolFact).has_value(); }
  // "rank 1", "rank 1 after restart 2", or without a rank "pid 4242" or "Actor pid 4242 on node1".
  std::string label() const;
  // Its number in a Slurm step of several tasks.
  std::optional<uint32_t> slurm_task() const;
  std::optional<uint32_t> slurm_task_count() const;
  // Leaves it only the ranks that a launcher inside its Slurm task gave.
  void forget_slurms_rank();
  // The number of ranks, by the launcher that gave this one.
  std::optional<uint32_t> world_size() const;

  // Any ordinal, seen or not.
  Gpu gpu(uint16_t ordinal) const;
  // The same in every process that means the same physical GPU.
  std::string gpu_key(uint16_t ordinal) const;
  // Reads its events again, through the same replay that made the ledger.
  void replay(trace::Observer& observer) const;
  // Null when the process had nothing there.
  const GpuUse* use_of(uint16_t ordinal) const;

  std::filesystem::path folder;
  std::shared_ptr<const trace::Records> records;
  Ledger ledger;
  Stacks stacks;
  uint32_t format_version;
  uint64_t dropped_events;
  uint64_t resumed_at_call;  // The call count where its events resume after the last that are lost.
  bool damaged;
  std::vector<std::string> shown_command;
  std::vector<std::string> warnings;
  std::optional<uint32_t> rank;
  std::optional<uint32_t> local_rank;
  bool is_named_with_host = false;
  std::vector<GpuUse> gpus;  // By ascending index.
  Account pinned_peak;       // Pinned host memory, as `direct_bytes`.
  Account pinned_end;
  std::vector<Activity> activities;
  std::vector<Scope> scopes;  // Only after add_scopes. In the order of their first entries.
};

// Whether advice for the site should speak of PyTorch's calls, and not CUDA's.
inline bool is_pytorch_line(const Process& process, const Site* site) {
  return site != nullptr && site->is_python && process.uses_pytorch();
}

// "rank 1", "ranks 1-3", "pid 4242", "Actor pids 7,9 on node1", "5 processes"
std::string format_processes(const std::vector<const Process*>& processes);

}  // namespace vramtrace
