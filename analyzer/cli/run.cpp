#include "analyzer/cli/run.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "analyzer/base/host.h"
#include "analyzer/base/strings.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/launch/leftovers.h"
#include "analyzer/cli/launch/output_directory.h"
#include "analyzer/cli/launch/source_watch.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/cli/simulate.h"
#include "analyzer/frameworks/ray.h"
#include "analyzer/reports/report.h"
#include "proto/settings.h"

namespace vramtrace {

namespace {

// A seccomp filter may kill for the system call that a census needs, so a child tries it first. The
// recorder deals with a mere refusal.
bool survives_reading_memory() {
  if (prctl(PR_GET_SECCOMP) == 0) return true;
  // A caller may have SIGCHLD ignored, so the child answers through a pipe.
  int ends[2];
  if (pipe(ends) != 0) return true;
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0);
    _exit(write(ends[1], "", 1) == 1 ? 0 : 1);
  }
  close(ends[1]);
  char answer = 0;
  const bool survived = child < 0 || read(ends[0], &answer, 1) == 1;
  close(ends[0]);
  if (child > 0) waitpid(child, nullptr, 0);
  return survived;
}

// The variable, if it is set, says whether the user wants them.
const char* keepers_setting(const RunOptions& options) {
  if (options.no_keepers) return "0";
  if (const char* given = std::getenv(settings::kKeepers)) return given;
  if (survives_reading_memory()) return "1";
  print_error("keepers are not named: the system forbids process_vm_readv");
  return "0";
}

// Whether srun, mpirun or torchrun started many copies of this program, and this is not the first.
bool is_later_task() {
  // The second variable is set by the launcher itself, where the first may be set by hand.
  constexpr std::pair<const char*, const char*> kRankAndProof[] = {
      {"LOCAL_RANK", "TORCHELASTIC_RUN_ID"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"PMI_RANK", "PMI_SIZE"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  return std::ranges::any_of(kRankAndProof, [](const auto& names) {
    const char* rank = std::getenv(names.first);
    return rank != nullptr && whole_number(rank).value_or(0) > 0 && std::getenv(names.second);
  });
}

// If every task read and printed the whole job, the work would grow with the square of the ranks.
// A later one looks after its own host, and speaks only if it failed by itself: its launcher is
// about to kill the first.
void finish_trace(RunOptions options, const std::string& directory, const Ending& ending,
                  symbols::SourceFiles sources) {
  const int status = ending.status;
  LoadOptions loading{.user_code = options.user_code, .earlier_sources = std::move(sources)};
  if (is_later_task()) {
    loading.host = this_host();
    options.no_report |= status == 0 || status > 128;
  }
  if (!options.no_report) loading.complete = add_scopes;
  Job job = load_with_progress({directory}, loading);
  job.statuses.push_back(status_of(job, ending));
  if (!job.processes.empty()) trace::write_job_status(directory, job.statuses.back());
  // Findings look up source lines, which are then stored too.
  const Report report{job, find_all(job)};
  if (job.processes.empty() || !options.no_report)
    std::fputs(render_text(report, terminal_of(STDERR_FILENO)).c_str(), stderr);
  if (job.processes.empty()) return give_up_unused_directory(directory);
  shrink_rings(job, job.statuses.back());
  store_symbols(job, directory);
  if (options.no_report) return;
  std::fprintf(stderr, "\nTo see this again: vramtrace report %s\n",
               path_for_shell(directory).c_str());
}

}  // namespace

Variables recorder_variables(const RunOptions& options) {
  Variables variables = {{"LD_PRELOAD", with_library("LD_PRELOAD", "libvramtrace.so")}};
  variables[settings::kKeepers] = keepers_setting(options);
  // A program that is built with AddressSanitizer refuses to start behind another preloaded
  // library. The recorder's own default says the same, but a program may replace that.
  variables["ASAN_OPTIONS"] = with_default("ASAN_OPTIONS", "verify_asan_link_order=0");
  if (options.native) variables[settings::kNative] = "1";
  if (options.cupti) variables[settings::kCupti] = "1";
  if (options.max_size) {
    const uint64_t size = size_argument("--max-size", *options.max_size);
    if (size < settings::kLeastMaxSize) {
      throw std::invalid_argument(fmt::format("--max-size '{}': a trace needs at least {} MiB",
                                              *options.max_size, settings::kLeastMaxSize >> 20));
    }
    variables[settings::kMaxSize] = std::to_string(size);
  }
  return variables;
}

int run_command(const RunOptions& options, const Command& command) {
  require_program(command);
  Variables variables = recorder_variables(options);
  std::optional<Simulation> simulation;
  if (options.simulated_gpus) {
    simulation.emplace(SimulateOptions{.gpus = *options.simulated_gpus});
    variables.insert(simulation->variables().begin(), simulation->variables().end());
  }
  const std::string run_id = settings::choose_run_id();
  const OutputDirectory claim = claim_directory(options.output, run_id);
  if (claim.directory.empty()) {
    print_error(claim.failure + ". The job runs without being recorded.");
    variables.erase("LD_PRELOAD");
    variables.erase("ASAN_OPTIONS");
  } else {
    variables[settings::kRunId] = run_id;
    variables[settings::kOutput] = std::filesystem::absolute(claim.directory);
  }
  SourceWatch sources(command);
  const Ending ending = launch(command, variables, [&] { sources.start(claim.directory); });
  simulation.reset();
  // Neither a closed pipe nor a full disk may replace the job's status.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  tell_of_signal(ending);
  try {
    if (claim.directory.empty()) throw std::runtime_error("there is no report: " + claim.failure);
    // How a node ends says nothing of the jobs that it served.
    const Ending verdict = starts_ray_node(command) ? Ending{} : ending;
    finish_trace(options, claim.directory, verdict, sources.finish());
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return end_like(ending);
}

}  // namespace vramtrace
