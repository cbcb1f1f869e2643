#include "analyzer/cli/export.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <stdexcept>

#include "analyzer/base/words.h"
#include "analyzer/cli/arguments.h"
#include "analyzer/cli/output.h"
#include "analyzer/cli/progress.h"
#include "analyzer/reports/export/export.h"

namespace vramtrace {

namespace {

struct ExportFormat {
  enum class Reads { kLedger, kEvents, kEventsForEachGpu };

  std::string_view name;
  void (*write)(Export&, OutputFile&);
  Reads reads;
  bool always_gzipped = false;
};

constexpr std::array kExportFormats = {
    ExportFormat{"perfetto", export_perfetto, ExportFormat::Reads::kEvents},
    ExportFormat{"pprof", export_pprof, ExportFormat::Reads::kLedger, true},
    ExportFormat{"pytorch", export_pytorch, ExportFormat::Reads::kEventsForEachGpu},
    ExportFormat{"csv", export_csv, ExportFormat::Reads::kEvents},
};

const ExportFormat& format_argument(const std::string& name) {
  std::string names;
  for (const ExportFormat& format : kExportFormats) {
    if (format.name == name) return format;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", format.name);
  }
  throw std::invalid_argument(fmt::format("--format '{}': expected one of {}", name, names));
}

// A launcher that only counted the GPUs has nothing to show.
std::vector<const Process*> chosen_processes(const Job& job, const ExportOptions& options) {
  std::vector<const Process*> all;
  for (const auto& process : job.processes) {
    if (!process->gpus.empty()) all.push_back(process.get());
  }
  if (all.empty())
    throw std::runtime_error("there is nothing to export: no process of the trace used a GPU");
  std::vector<const Process*> chosen = all;
  std::erase_if(chosen, [&](const Process* process) {
    return (options.rank && process->rank != options.rank) ||
           (options.pid && process->identity().pid != options.pid);
  });
  if (!chosen.empty()) return chosen;
  throw std::invalid_argument(fmt::format("{} matches no process that used a GPU: the trace has {}",
                                          options.rank ? "--rank" : "--pid",
                                          format_processes(all)));
}

std::vector<std::string> notes_on(const Export& task, const ExportFormat& format) {
  std::vector<std::string> notes = task.job.warnings();
  if (task.job.is_simulated()) notes.emplace_back("the GPUs were simulated");
  uint64_t dropped = 0;
  std::vector<const Process*> losers;
  for (const Process* process : task.processes) {
    dropped += process->dropped_events;
    if (process->dropped_events > 0) losers.push_back(process);
  }
  if (dropped == 0) return notes;
  notes.push_back(
      fmt::format("{} of {} were dropped under the size cap, or damaged. {}",
                  format_count(dropped, "old event"), format_processes(losers),
                  format.reads == ExportFormat::Reads::kLedger
                      ? "The profile's totals still count them."
                      : "The export goes on from the blocks that were live after them."));
  return notes;
}

}  // namespace

int export_command(const ExportOptions& options) {
  const ExportFormat& format = format_argument(options.format);
  const uint64_t from_ns = options.from ? time_argument("--from", *options.from) : 0;
  const uint64_t to_ns = options.to ? time_argument("--to", *options.to) : UINT64_MAX;
  if (from_ns > to_ns) throw std::invalid_argument("--from is later than --to");
  if (format.reads == ExportFormat::Reads::kLedger && (options.from || options.to)) {
    throw std::invalid_argument(
        fmt::format("--from and --to do not apply to {}, which has no timeline", format.name));
  }
  if (options.output == "-" && format.name != "csv" && isatty(STDOUT_FILENO) != 0) {
    throw std::invalid_argument("this format is not text: give -o a file, or pipe the output");
  }

  const Job job = load_with_progress(options.traces,
                                     {.user_code = options.user_code, .redact = options.redact});
  Export task{job, chosen_processes(job, options), from_ns, to_ns};
  if (options.from) require_within_job("--from", *options.from, job.duration_ns());
  task.notes = notes_on(task, format);
  double events = 0;
  for (const Process* process : task.processes) {
    const size_t readings =
        format.reads == ExportFormat::Reads::kEventsForEachGpu ? process->gpus.size() : 1;
    events += static_cast<double>(process->state().events * readings);
  }
  // A write past the user's limit then fails with a message, and the draft is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  {
    ProgressBar bar("writing");
    uint64_t read = 0;
    task.on_events_read = [&](uint64_t more) {
      if (options.output != "-") bar.show(static_cast<double>(read += more) / events);
    };
    OutputFile file(options.output, format.always_gzipped || options.output.ends_with(".gz"));
    format.write(task, file);
    file.finish();
  }
  for (const std::string& note : task.notes) print_error(note);
  return 0;
}

}  // namespace vramtrace
