#include "analyzer/model/job.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/frameworks/format_1_marks.h"
#include "analyzer/frameworks/ray.h"
#include "analyzer/model/caveats.h"
#include "analyzer/model/coverage.h"
#include "analyzer/model/ranks.h"
#include "analyzer/trace/directory.h"
#include "analyzer/trace/memory_cap.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxReaders = 16;
constexpr uint32_t kMaxWorldSize = 1 << 20;

constexpr const char* kNothingRecorded =
    "nothing was recorded: no process of the job used CUDA. If one should have, check that it "
    "finds a GPU, that it is not statically linked or setuid, and that nothing between vramtrace "
    "and it, such as sudo, ssh or a container, drops LD_PRELOAD";

// Returns what each call threw, or an empty string.
std::vector<std::string> in_parallel(size_t count, const std::function<void(size_t)>& call) {
  std::vector<std::string> errors(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        call(index);
      } catch (const std::exception& error) {
        errors[index] = printable(error.what());
      }
    }
  };
  // A cluster's job may use few of its machine's cores.
  cpu_set_t cores;
  const size_t allowed =
      sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxReaders;
  std::vector<std::thread> helpers;
  try {
    while (helpers.size() + 1 < std::min({count, allowed, kMaxReaders})) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  return errors;
}

uint64_t earliest_start(const std::vector<std::filesystem::path>& folders) {
  std::vector<uint64_t> starts(folders.size(), UINT64_MAX);
  in_parallel(folders.size(), [&](size_t index) {
    starts[index] = trace::read_records(folders[index]).identity->start_unix_ns;
  });
  return std::ranges::min(starts);
}

// A process that was given twice, or copied twice, counts once: by its longest copy.
void sort_and_drop_copies(std::vector<std::unique_ptr<Process>>& processes) {
  const auto name = [](const auto& process) {
    const Identity& identity = process->identity();
    return std::tuple(process->rank.value_or(UINT32_MAX), std::string_view(identity.host),
                      identity.start_unix_ns, identity.pid);
  };
  std::erase(processes, nullptr);
  std::ranges::sort(processes, {}, [&](const auto& process) {
    return std::pair(name(process), UINT64_MAX - process->state().events);
  });
  const auto copies = std::ranges::unique(processes, {}, name);
  processes.erase(copies.begin(), copies.end());
}

// A single one is most likely looked at on purpose.
std::set<uint32_t> missing_of(const std::set<uint32_t>& present, uint32_t count) {
  std::set<uint32_t> missing;
  if (present.size() < 2 || count > kMaxWorldSize) return missing;
  for (uint32_t number = 0; number < count; ++number) {
    if (!present.contains(number)) missing.insert(number);
  }
  return missing;
}

std::string missing_warning(const char* noun, const std::set<uint32_t>& missing, uint32_t count) {
  return fmt::format("there is no trace of {} (of {}): not copied here, or CUDA was not used there",
                     format_numbered(noun, missing), count);
}

// Where each Slurm task starts workers that have no ranks, the tasks show what is missing.
void find_missing_tasks(Job& job) {
  std::set<uint32_t> present;
  uint32_t count = 0;
  for (const auto& process : job.processes) {
    const auto task = process->slurm_task();
    // A Ray node may well be given no work.
    if (!task || is_ray_worker(process->identity().command)) return;
    present.insert(*task);
    count = std::max(count, process->slurm_task_count().value_or(0));
  }
  job.missing_tasks = missing_of(present, count);
  if (job.missing_tasks.empty()) return;
  job.trace_warnings.push_back(missing_warning("Slurm task", job.missing_tasks, count));
}

// As when one host's folder was not copied.
void find_missing_ranks(Job& job) {
  std::set<uint32_t> present;
  uint32_t world_size = 0;
  size_t unranked = 0;
  for (const auto& process : job.processes) {
    unranked += !process->rank && !process->gpus.empty() ? 1 : 0;
    if (!process->rank) continue;
    present.insert(*process->rank);
    world_size = std::max(world_size, process->world_size().value_or(0));
  }
  if (present.empty()) return find_missing_tasks(job);
  const std::set<uint32_t> missing = missing_of(present, world_size);
  // The process that starts the others may be rank 0 with no variable to say so.
  if (missing.size() <= unranked) return;
  job.missing_ranks = missing;
  job.trace_warnings.push_back(missing_warning("rank", missing, world_size));
}

void add_job_warnings(Job& job, const LoadOptions& options) {
  std::set<std::string> runs;
  bool at_is_missing = false;
  for (const auto& process : job.processes) {
    runs.insert(process->identity().run_id);
    at_is_missing |= options.at_ns && !process->gpus.empty() && !process->gpus.front().at;
  }
  if (runs.size() > 1) {
    job.trace_warnings.push_back(
        fmt::format("{} different runs are shown as one job", runs.size()));
  }
  if (!job.used_a_gpu() && coverage_of(job).gaps.empty()) {
    job.trace_warnings.emplace_back(
        "no GPU memory was recorded: the job looked for CUDA, and no process opened a context");
  }
  if (at_is_missing) {
    job.trace_warnings.push_back(
        fmt::format("the events at {} were dropped under the size cap, or damaged",
                    format_moment(*options.at_ns)));
  }
}

}  // namespace

Job load_job(const std::vector<std::string>& paths, const LoadOptions& options,
             std::unique_ptr<Code> code) {
  trace::Contents contents = trace::list_traces(paths);
  if (code) contents.symbol_files.clear();
  auto& folders = contents.process_folders;
  std::erase_if(folders, [&](const std::filesystem::path& folder) {
    return !options.host.empty() && !folder.filename().string().starts_with(options.host + "-");
  });
  Job job{
      .code = code ? std::move(code) : std::make_unique<Code>(options.user_code, options.redact),
      .trace_warnings = contents.unread,
      .has_unread_folders = !contents.unread.empty(),
      .at_ns = options.at_ns,
      .statuses = std::move(contents.statuses)};
  if (folders.empty()) {
    if (job.has_unread_folders) throw std::runtime_error(contents.unread.front());
    job.trace_warnings.emplace_back(kNothingRecorded);
    return job;
  }
  for (const auto& path : contents.symbol_files) job.code->catalog().load(path);
  job.code->catalog().add_earlier(options.earlier_sources);

  trace::ReadOptions reading{.newest_only = options.newest_only};
  std::atomic<double> folders_read = 0;
  if (options.on_progress) {
    reading.on_progress = [&](double share) {
      options.on_progress((folders_read += share) / static_cast<double>(folders.size()));
    };
  }
  if (options.at_ns) reading.snapshot_unix_ns = earliest_start(folders) + *options.at_ns;
  std::vector<std::unique_ptr<Process>> processes(folders.size());
  trace::MemoryCap memory(options.base_memory);
  const std::vector<std::string> errors = in_parallel(folders.size(), [&](size_t index) {
    memory.require_room(folders[index]);
    trace::ReadOptions own = reading;
    own.infer_mark = Format1Marks();
    trace::ProcessTrace trace = trace::read_process(folders[index], own);
    memory.allow_for(trace.stored_bytes);
    auto process = std::make_unique<Process>(std::move(trace), *job.code, reading.snapshot_unix_ns);
    if (options.complete) options.complete(*process);
    processes[index] = std::move(process);
  });
  sort_and_drop_copies(processes);
  if (processes.empty()) throw std::runtime_error(errors.front());
  drop_ranks_of_launchers(processes);
  name_hosts_if_several(processes);
  sort_and_drop_copies(processes);  // By the ranks that are left.
  std::ranges::move(processes, std::back_inserter(job.processes));
  for (const std::string& error : errors) {
    if (error.empty()) continue;
    job.trace_warnings.push_back("a process is left out: " + error);
    job.has_unread_folders = true;
  }
  add_job_warnings(job, options);
  if (options.host.empty()) find_missing_ranks(job);
  return job;
}

void store_symbols(const Job& job, const std::string& directory) {
  in_parallel(job.processes.size(), [&](size_t at) { job.processes[at]->stacks.resolve_all(); });
  // Launchers on many hosts may do this at once.
  std::random_device random;
  job.code->catalog().save(
      fmt::format("{}/{}{:08x}{:08x}", directory, trace::kSymbolsPrefix, random(), random()));
}

bool Job::is_simulated() const {
  return std::ranges::any_of(processes,
                             [](auto& process) { return process->identity().simulated; });
}

bool Job::used_a_gpu() const {
  return std::ranges::any_of(processes, [](auto& process) { return !process->gpus.empty(); });
}

uint64_t Job::start_unix_ns() const {
  uint64_t start = processes.empty() ? 0 : UINT64_MAX;
  for (const auto& process : processes) start = std::min(start, process->identity().start_unix_ns);
  return start;
}

uint64_t Job::duration_ns() const {
  uint64_t end = 0;
  for (const auto& process : processes) {
    end = std::max(end, process->identity().start_unix_ns + process->duration_ns());
  }
  return less_or_zero(end, start_unix_ns());
}

uint64_t Job::time_of(const Process& process, uint64_t time_ns) const {
  return process.identity().start_unix_ns - start_unix_ns() + time_ns;
}

const Process* Job::find(const Process& neighbour, uint32_t pid) const {
  const auto found = std::ranges::find_if(processes, [&](const auto& process) {
    return process->identity().pid == pid && process->host() == neighbour.host();
  });
  return found != processes.end() ? found->get() : nullptr;
}

std::vector<std::string> Job::warnings() const {
  std::vector<std::string> all = trace_warnings;
  std::map<std::string, std::vector<const Process*>> shared;
  for (const auto& process : processes) {
    for (const auto& warnings :
         {process->warnings, made_up_value_warnings(*process), saved_tensor_warnings(*process)}) {
      for (const std::string& warning : warnings) shared[warning].push_back(process.get());
    }
  }
  for (const auto& [warning, sharers] : shared) {
    all.push_back(processes.size() == 1
                      ? warning
                      : fmt::format("{} ({})", warning, format_processes(sharers)));
  }
  for (const std::string& reason : coverage_of(*this).lost_lines)
    all.push_back(reason + ", so a finding may be missing or name the wrong line");
  for (const std::string& warning : code->catalog().warnings()) all.push_back(warning);
  return all;
}

}  // namespace vramtrace
