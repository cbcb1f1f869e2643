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
#include "analyzer/cli/parquet_writer.h"
#include "analyzer/cli/progress.h"
#include "analyzer/reports/export/export.h"
#include "analyzer/trace/directory.h"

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
    ExportFormat{"parquet", export_tables, ExportFormat::Reads::kEvents},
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

struct ExportPlan {
  const ExportOptions& options;
  const ExportFormat& format;
  uint64_t from_ns = 0;
  uint64_t to_ns = UINT64_MAX;
  std::string python;  // For Parquet.
};

void write_export(const ExportPlan& plan, Export& task) {
  const std::string& output = plan.options.output;
  if (plan.python.empty()) {
    OutputFile file(output, plan.format.always_gzipped || output.ends_with(".gz"));
    plan.format.write(task, file);
    return file.finish();
  }
  ParquetWriter writer(plan.python, output);
  try {
    OutputFile stream(writer.pipe());
    plan.format.write(task, stream);
    stream.finish();
  } catch (const std::runtime_error&) {
    writer.finish();  // If the writer failed first, it has said why.
    throw;
  }
  writer.finish();
}

void export_job(const ExportPlan& plan, const Job& job, const std::string& prefix = {}) {
  const ExportOptions& options = plan.options;
  Export task{job, chosen_processes(job, options), plan.from_ns, plan.to_ns};
  task.is_part_of_job = options.rank || options.pid;
  task.wants_events = !options.no_events;
  if (options.from) require_within_job("--from", *options.from, job.duration_ns());
  task.notes = notes_on(task, plan.format);
  double events = 0;
  for (const Process* process : task.processes) {
    const size_t readings =
        plan.format.reads == ExportFormat::Reads::kEventsForEachGpu ? process->gpus.size() : 1;
    events += static_cast<double>(process->state().events * readings);
  }
  {
    ProgressBar bar("writing");
    uint64_t read = 0;
    task.on_events_read = [&](uint64_t more) {
      if (options.output != "-") bar.show(static_cast<double>(read += more) / events);
    };
    write_export(plan, task);
  }
  for (const std::string& note : task.notes) print_error(prefix + note);
}

// Each run is a job of its own in the tables, and one that cannot be read stops no other.
int export_fleet(const ExportPlan& plan, const LoadOptions& loading) {
  const auto runs = trace::group_by_run(plan.options.traces);
  int status = 0;
  for (const std::vector<std::string>& traces : runs) {
    try {
      const Job job = load_with_progress(traces, loading);
      if (runs.size() == 1 || job.used_a_gpu()) {
        export_job(plan, job, runs.size() == 1 ? "" : traces.front() + ": ");
      } else {
        print_error(fmt::format("{} is left out: no process of it used a GPU", traces.front()));
      }
    } catch (const std::runtime_error& error) {
      if (runs.size() == 1) throw;
      print_error(fmt::format("{} is left out: {}", traces.front(), error.what()));
      status = 2;
    }
  }
  return status;
}

}  // namespace

int export_command(const ExportOptions& options) {
  ExportPlan plan{options, format_argument(options.format)};
  const ExportFormat& format = plan.format;
  const bool is_parquet = format.name == "parquet";
  if (options.from) plan.from_ns = time_argument("--from", *options.from);
  if (options.to) plan.to_ns = time_argument("--to", *options.to);
  if (plan.from_ns > plan.to_ns) throw std::invalid_argument("--from is later than --to");
  if (format.reads == ExportFormat::Reads::kLedger && (options.from || options.to)) {
    throw std::invalid_argument(
        fmt::format("--from and --to do not apply to {}, which has no timeline", format.name));
  }
  if (options.no_events && !is_parquet)
    throw std::invalid_argument("--no-events is for --format parquet");
  if (options.output == "-" && is_parquet)
    throw std::invalid_argument("parquet has several tables: give -o a folder");
  if (options.output == "-" && format.name != "csv" && isatty(STDOUT_FILENO) != 0) {
    throw std::invalid_argument("this format is not text: give -o a file, or pipe the output");
  }
  // A write past the user's limit then fails with a message, and the draft is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  const LoadOptions loading{.user_code = options.user_code, .redact = options.redact};
  if (is_parquet) {
    plan.python = ParquetWriter::find_python();
    return export_fleet(plan, loading);
  }
  export_job(plan, load_with_progress(options.traces, loading));
  return 0;
}

}  // namespace vramtrace
