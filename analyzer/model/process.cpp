#include "analyzer/model/process.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/frameworks/format_1_marks.h"
#include "analyzer/frameworks/old_pytorch.h"
#include "analyzer/frameworks/pools.h"
#include "analyzer/frameworks/ray.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxPids = 4;
constexpr size_t kMaxPidGroups = 2;

std::optional<uint32_t> first_number(const trace::Records& records, Words variables) {
  for (const std::string_view variable : variables) {
    const auto value = records.fact(fmt::format("env:{}", variable));
    if (const auto number = whole_number(value.value_or(""))) return number;
  }
  return std::nullopt;
}

// The innermost launcher comes first: torchrun under mpirun inherits its agent's rank.
std::optional<uint32_t> launchers_rank(const trace::Records& records) {
  return first_number(
      records, {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK"});
}

std::optional<uint32_t> launchers_local_rank(const trace::Records& records) {
  return first_number(records, {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                "MV2_COMM_WORLD_LOCAL_RANK"});
}

// A process that gives itself a title fills the rest of its command with empty words.
std::vector<std::string> without_padding(std::vector<std::string> command) {
  if (command.size() > 2 && std::all_of(command.begin() + 1, command.end(),
                                        [](const std::string& word) { return word.empty(); })) {
    command.resize(1);
  }
  return command;
}

// What comes before and after the pid of a process with no rank.
std::pair<std::string, std::string> around_pid(const Process& process) {
  const std::string name = ray_worker_name(process.shown_command);
  return {name.empty() ? "" : name + " ",
          process.is_named_with_host ? " on " + process.host() : ""};
}

// The most that the process can have there. The largest number when nothing says.
uint64_t limit_on(const Process& process, uint16_t ordinal) {
  const uint64_t capacity = process.gpu(ordinal).total_bytes;
  const bool has_managed = std::ranges::count(process.records->notes, kManagedMemoryNote) > 0;
  return capacity == 0 || has_managed ? UINT64_MAX : capacity;
}

std::optional<GpuUse> make_use(const Process& process, uint16_t ordinal,
                               const std::optional<Ledger>& snapshot) {
  const ledger::Device& device = process.device(ordinal);
  GpuUse use{.max_tensor_bytes = device.max_tensor};
  bool size_known = true;
  for (const trace::Context& context : process.records->contexts) {
    if (context.device != ordinal) continue;
    if (use.context == nullptr) use.context = &context;
    size_known &= context.bytes.has_value();
  }
  if (use.context == nullptr && device.open_contexts == 0 && device.peak.live() == 0) return {};
  // With the driver out of sight, or part of the trace gone, a context may have been missed.
  use.had_context = use.context != nullptr || device.open_contexts > 0 || process.damaged ||
                    device.last_context_close.time_ns > 0 || device.max_tensor > 0 ||
                    process.records->gpus.empty();

  const uint64_t limit = limit_on(process, ordinal);
  const auto account = [&](const Ledger& ledger, When when) {
    Account made = make_account(ledger, ordinal, when, process.stacks);
    if (made.context_bytes == 0 && use.had_context && (!size_known || use.context == nullptr))
      made.context_bytes.reset();
    // The reading may be older than the last blocks, for which the driver has made room.
    if (made.unattributed_bytes) {
      made.unattributed_bytes =
          less_or_zero(*made.unattributed_bytes, less_or_zero(made.total_bytes(), limit));
    }
    return made;
  };
  use.gpu = process.gpu(ordinal);
  use.highest = highest_total(process.ledger, ordinal);
  use.peak = account(process.ledger, When::kPeak);
  use.end = account(process.ledger, When::kEnd);
  use.highest.bytes = std::min(use.highest.bytes, std::max(limit, use.peak.total_bytes()));
  if (snapshot) use.at = account(*snapshot, When::kNow);
  return use;
}

// The ledger knows only the time of its last event, and not that an exit frees everything.
void set_time_of_snapshot(Process& process, uint64_t unix_ns) {
  const uint64_t time_ns = less_or_zero(unix_ns, process.identity().start_unix_ns);
  const bool has_exited = process.has_exited_before(unix_ns);
  for (GpuUse& use : process.gpus) {
    if (has_exited) use.at = Account{.context_bytes = 0, .unattributed_bytes = 0};
    if (use.at) use.at->time_ns = time_ns;
  }
}

void add_warnings(Process& process) {
  const trace::Records& records = *process.records;
  std::vector<std::string>& warnings = process.warnings;
  warnings.insert(warnings.end(), records.notes.begin(), records.notes.end());
  std::ranges::move(pool_framework_warnings(records, process.state()),
                    std::back_inserter(warnings));
  std::ranges::move(old_pytorch_warnings(records, process.state()), std::back_inserter(warnings));
  for (const GpuUse& use : process.gpus) {
    if (use.highest.bytes <= limit_on(process, use.gpu.ordinal)) continue;
    warnings.push_back(fmt::format(
        "the parts add up to more than GPU {} has, so some of them were not on it", use.gpu.index));
  }
  if (!records.exit && !process.is_cut_short()) {
    warnings.emplace_back(kNoEndWarning);
  }
}

}  // namespace

Process::Process(trace::ProcessTrace trace, Code& code, std::optional<uint64_t> at_unix_ns)
    : folder(std::move(trace.folder)),
      records(std::make_shared<trace::Records>(std::move(trace.records))),
      ledger(std::move(trace.ledger)),
      stacks(records, code),
      format_version(trace.format_version),
      dropped_events(trace.dropped_events),
      resumed_at_call(trace.resumed_at_call),
      damaged(trace.damaged),
      shown_command(code.is_redacted() ? std::vector<std::string>()
                                       : without_padding(identity().command)),
      warnings(std::move(trace.warnings)),
      rank(launchers_rank(*records)),
      local_rank(launchers_local_rank(*records)),
      pinned_peak(make_account(ledger, ledger::kHost, When::kPeak, stacks)),
      pinned_end(make_account(ledger, ledger::kHost, When::kEnd, stacks)),
      activities(activities_of(state())) {
  if (!rank) rank = slurm_task();
  if (!local_rank && slurm_task()) local_rank = first_number(*records, {"SLURM_LOCALID"});
  for (uint16_t ordinal = 0; ordinal < format::kMaxDevices; ++ordinal) {
    if (auto use = make_use(*this, ordinal, trace.snapshot)) gpus.push_back(std::move(*use));
  }
  if (at_unix_ns) set_time_of_snapshot(*this, *at_unix_ns);
  std::ranges::stable_sort(gpus, {}, [](const GpuUse& use) { return use.gpu.index; });
  add_warnings(*this);
}

uint64_t Process::duration_ns() const {
  return std::max(state().now.time_ns, records->exit ? records->exit->time_ns : 0);
}

bool Process::has_exited_before(uint64_t unix_ns) const {
  return records->exit && less_or_zero(unix_ns, identity().start_unix_ns) > duration_ns();
}

bool Process::uses_pytorch() const { return stacks.pytorch().is_used; }

void Process::replay(trace::Observer& observer) const {
  trace::read_process(folder, {.infer_mark = Format1Marks(), .observer = &observer});
}

bool Process::ending_is_its_own() const { return !is_ray_worker(identity().command); }

std::optional<uint32_t> Process::slurm_task() const {
  if (slurm_task_count() == 1U) return std::nullopt;
  return first_number(*records, {"SLURM_PROCID"});
}

std::optional<uint32_t> Process::slurm_task_count() const {
  return first_number(*records, {"SLURM_NTASKS"});
}

void Process::forget_slurms_rank() {
  rank = launchers_rank(*records);
  local_rank = launchers_local_rank(*records);
}

std::string Process::label() const {
  if (!rank) return format_processes({this});
  const uint32_t restarts =
      first_number(*records, {"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"}).value_or(0);
  return restarts == 0 ? fmt::format("rank {}", *rank)
                       : fmt::format("rank {} after restart {}", *rank, restarts);
}

std::optional<uint32_t> Process::world_size() const {
  if (const auto size =
          first_number(*records, {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})) {
    return size;
  }
  // A batch script has SLURM_NTASKS too, whatever launcher it goes on to start.
  const bool is_slurms = rank > 0 && rank == first_number(*records, {"SLURM_PROCID"});
  return is_slurms ? slurm_task_count() : std::nullopt;
}

Gpu Process::gpu(uint16_t ordinal) const {
  const auto found = records->gpus.find(ordinal);
  if (found == records->gpus.end()) return {.index = ordinal, .ordinal = ordinal};
  const trace::Gpu& seen = found->second;
  return {seen.index.value_or(ordinal),
          ordinal,
          seen.uuid,
          seen.name,
          seen.total_bytes,
          seen.is_integrated};
}

std::string Process::gpu_key(uint16_t ordinal) const {
  const Gpu seen = gpu(ordinal);
  return fmt::format("{}/{}", identity().host,
                     seen.uuid.empty() ? std::to_string(seen.index) : seen.uuid);
}

const GpuUse* Process::use_of(uint16_t ordinal) const {
  const auto found = std::ranges::find(gpus, ordinal, [](auto& use) { return use.gpu.ordinal; });
  return found != gpus.end() ? &*found : nullptr;
}

std::string format_processes(const std::vector<const Process*>& processes) {
  std::set<uint32_t> ranks;
  std::map<std::pair<std::string, std::string>, std::set<uint32_t>> pids;
  for (const Process* process : processes) {
    if (process->rank) {
      ranks.insert(*process->rank);
    } else {
      pids[around_pid(*process)].insert(process->identity().pid);
    }
  }
  if (pids.empty()) return format_numbered("rank", ranks);
  size_t count = 0;
  std::vector<std::string> groups;
  for (const auto& [around, some] : pids) {
    count += some.size();
    groups.push_back(around.first + format_numbered("pid", some) + around.second);
  }
  const std::string unranked = count <= kMaxPids && groups.size() <= kMaxPidGroups
                                   ? join(groups, " and ")
                                   : fmt::format("{} processes", count);
  return ranks.empty() ? unranked : format_numbered("rank", ranks) + " and " + unranked;
}

}  // namespace vramtrace
