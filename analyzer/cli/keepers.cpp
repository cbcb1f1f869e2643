#include "analyzer/cli/keepers.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <thread>

#include "analyzer/analyses/keepers.h"
#include "analyzer/base/host.h"
#include "analyzer/base/words.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/reports/keepers.h"
#include "proto/format.h"

namespace vramtrace {

namespace {

namespace fs = std::filesystem;
using std::chrono::nanoseconds;

// The source is searched only for the largest.
constexpr size_t kMostStoringLines = 12;

size_t answers_in(const trace::Records& records) {
  return std::ranges::count(records.censuses, Census::Reason::kRequest, &Census::reason);
}

// Returns why the process cannot be asked, or nothing.
std::string ask(const Process& process) {
  const trace::Records& records = *process.records;
  if (records.exit || is_gone(process.host(), process.identity().pid)) return "it has ended";
  if (records.recording_stopped) return "its recording has stopped";
  if (!records.fact("keepers")) {
    const auto note = std::ranges::find_if(
        records.notes, [](const std::string& text) { return text.starts_with("keepers "); });
    const bool has_tensors = std::ranges::count(process.state().stacks, Memory::kTensor,
                                                &ledger::StackTotals::memory) > 0;
    return note != records.notes.end() ? *note
           : has_tensors ? "keepers are off. Leave out --no-keepers, or set VRAMTRACE_KEEPERS=1 "
                           "beside LD_PRELOAD"
                         : "it has made no PyTorch tensor on a GPU";
  }
  const fs::path request = process.folder / format::kRequestFile;
  const int file = open(request.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);
  if (file < 0) return fmt::format("it cannot be asked: {}: {}", request.string(), strerror(errno));
  close(file);
  return {};
}

// Returns, by folder, why each process gave no new census.
std::map<fs::path, std::string> ask_all(const Job& job, nanoseconds timeout) {
  std::map<fs::path, std::string> troubles;
  std::vector<const Process*> waiting;
  for (const auto& process : job.processes) {
    troubles[process->folder] = ask(*process);
    if (troubles[process->folder].empty()) waiting.push_back(process.get());
  }
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!waiting.empty() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    std::erase_if(waiting, [&](const Process* process) {
      const trace::Records records = trace::read_records(process->folder);
      if (answers_in(records) > answers_in(*process->records)) return true;
      if (records.exit) troubles[process->folder] = "it has ended";
      return records.exit.has_value();
    });
  }
  for (const Process* process : waiting) {
    troubles[process->folder] = fmt::format(
        "it did not answer within {}. It may be stopped, or in native code that holds the GIL",
        format_duration(timeout.count()));
  }
  for (const auto& [folder, trouble] : troubles) unlink((folder / format::kRequestFile).c_str());
  return troubles;
}

KeepersAnswer answer_of(const Job& job, const Process& process, std::string trouble) {
  KeepersAnswer answer{.process = &process, .trouble = std::move(trouble)};
  if (process.records->censuses.empty()) {
    answer.trouble += ". It has taken no census";
    return answer;
  }
  const Census& census = process.records->censuses.back();
  answer.census = &census;
  answer.age_ns = less_or_zero(unix_now_ns(), process.identity().start_unix_ns + census.time_ns);
  answer.keepers = keepers_in(census);
  for (Keeper& keeper : answer.keepers) {
    answer.found_bytes += keeper.bytes;
    const bool is_stored = keeper.pile || keeper.kind != Keeper::Kind::kVariable;
    if (is_stored &&
        &keeper < answer.keepers.data() + std::min(kMostStoringLines, answer.keepers.size()))
      add_storing_line(process, *job.code, 0, keeper);
  }
  for (const Census::Holding& holding : census.not_found) answer.not_found_bytes += holding.bytes;
  return answer;
}

}  // namespace

int keepers_command(const KeepersOptions& options) {
  const nanoseconds timeout(time_argument("--timeout", options.timeout));
  const LoadOptions loading{.user_code = options.user_code, .newest_only = true};
  Job job = load_with_progress(options.traces, loading);
  std::map<fs::path, std::string> troubles = ask_all(job, timeout);
  job.processes.clear();
  job = load_job(options.traces, loading, std::move(job.code));

  std::vector<KeepersAnswer> answers;
  for (const auto& process : job.processes) {
    if (process->gpus.empty()) continue;
    const auto known = troubles.try_emplace(process->folder, "it has only just started").first;
    answers.push_back(answer_of(job, *process, known->second));
  }
  if (answers.empty()) print_error("no process of this job has used a GPU so far");
  print(options.json ? render_keepers_json(answers)
                     : render_keepers_text(answers, terminal_of(STDOUT_FILENO)));
  return std::ranges::any_of(answers, [](auto& answer) { return answer.census != nullptr; }) ? 0
                                                                                             : 1;
}

}  // namespace vramtrace
