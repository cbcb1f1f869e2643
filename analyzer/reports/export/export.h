// A job in the formats of other people's viewers. See docs/exports.md.
//
// To add a format: write its function in a file of its own, and give it a row in cli/export.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "analyzer/analyses/playback.h"
#include "analyzer/model/job.h"
#include "analyzer/reports/export/output_file.h"

namespace vramtrace {

struct Export {
  void play(const Process& process, Listener& listener) const {
    play_back({job.time_of(process, 0), from_ns, to_ns, on_events_read}, process, listener);
  }

  const Job& job;
  std::vector<const Process*> processes;  // Those to write.
  // The stretch of events to write, since the job's start.
  uint64_t from_ns = 0;
  uint64_t to_ns = UINT64_MAX;
  // What a reader of the file must know. A format stores them where it has a place, and may add.
  std::vector<std::string> notes;
  // Sees how many more of the processes' events have been read.
  std::function<void(uint64_t)> on_events_read;
  bool is_part_of_job = false;  // Some processes were not chosen.
  bool wants_events = true;
};

// Each throws std::runtime_error when the trace or the file fails.
void export_csv(Export& task, OutputFile& file);
void export_perfetto(Export& task, OutputFile& file);
void export_pprof(Export& task, OutputFile& file);
void export_pytorch(Export& task, OutputFile& file);
// For the writer of Parquet, and no format of its own.
void export_tables(Export& task, OutputFile& file);

}  // namespace vramtrace
