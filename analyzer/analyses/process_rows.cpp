#include "analyzer/analyses/process_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "analyzer/base/words.h"

namespace vramtrace {

namespace {

// A process with a context writes several samples a second.
constexpr uint64_t kSilenceNs = 10'000'000'000;

}  // namespace

uint64_t last_heard_unix_ns(const Process& process) {
  return process.identity().start_unix_ns + process.duration_ns();
}

std::vector<ProcessRow> process_rows_of(const Job& job, uint64_t now_unix_ns) {
  std::vector<ProcessRow> processes;
  for (const auto& process : job.processes) {
    const trace::Records& records = *process->records;
    const uint64_t silence = less_or_zero(now_unix_ns, last_heard_unix_ns(*process));
    std::string state = "running";
    if (records.exit) {
      state = fmt::format("exit {}", records.exit->status);
    } else if (records.recording_stopped) {
      state = "unrecorded";
    } else if (silence > kSilenceNs) {
      state = "silent " + format_duration(silence);
    }
    for (const GpuUse& use : process->gpus)
      processes.push_back({process.get(), &use, state == "running", state});
  }
  std::ranges::stable_sort(processes, std::greater(), [](const ProcessRow& one) {
    // Ranks that differ by a little keep their order from one screen to the next.
    return std::pair(one.running, std::bit_width(one.use->peak.total_bytes()));
  });
  return processes;
}

bool has_ended(const ProcessRow& row) {
  const Process& process = *row.process;
  if (process.records->exit) return true;
  return !row.running && !process.records->recording_stopped &&
         process.device(row.use->gpu.ordinal).device_bytes;
}

}  // namespace vramtrace
