#include "tests/fuzz/exercise.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "analyzer/analyses/keepers.h"
#include "analyzer/reports/export/export.h"
#include "analyzer/reports/keepers.h"
#include "analyzer/reports/metrics.h"
#include "analyzer/reports/report.h"
#include "proto/trace.pb.h"
#include "tests/analyzer/trace_builder.h"

namespace vramtrace::fuzz {

namespace {

namespace fs = std::filesystem;
using test::kMiB;
using test::TraceBuilder;

// Each kind of root has a path with each kind of step, which closes a cycle.
std::string census_of(uint32_t stack) {
  using Link = Census::Link;
  pb::Record record;
  pb::Census& census = *record.mutable_census();
  census.set_time(200'000'000);
  for (uint32_t root = 0; root <= static_cast<uint32_t>(Link::kStatement); ++root) {
    for (uint32_t step = 0; step < 4; ++step) {
      pb::Census::Node& node = *census.add_nodes();
      node.set_parent(step == 0 ? 0 : census.nodes_size() - 1);
      node.set_link(step == 0 ? root
                              : static_cast<uint32_t>(Link::kStatement) + root + 2 * step - 1);
      node.set_name(step == 1 ? "_forward_hooks" : "grad");
      node.set_sort((root + step) % 8);
      node.set_objects(1 + 10 * step);
      node.set_items(40);
      node.set_closes_cycle(step == 3);
      if (step != 2) continue;
      pb::Census::Holding& holding = *node.add_holdings();
      holding.set_stack(stack);
      holding.set_device(1);
      holding.set_bytes(kMiB << 2 * root);
      holding.set_old_bytes(holding.bytes());
    }
  }
  return record.SerializeAsString();
}

// A rank with every kind of event, and faults enough to keep the detectors busy.
void write_troubled_rank(uint32_t rank, const fs::path& trace, TraceBuilder::Ending ending) {
  TraceBuilder job(100 + rank);
  job.set_rank(rank);
  job.open_context(0, job.line(1));
  job.open_context(1, job.stack({.native = {{"/job/extension.so", 4096}}, .api = "cudaMalloc"}));
  const uint32_t forward = job.model_call(10, {{"/job/model.py", 5, "Net.forward"}});
  const uint32_t backward = job.stack({.backward = job.line(11), .thread_origin = job.line(2)});
  const auto add = [&](Op op, uint8_t detail, uint64_t amount, uint32_t line) {
    job.add({.amount = amount,
             .duration_us = 30'000,
             .stack = job.line(line),
             .op = op,
             .detail = detail,
             .device = 1});
  };
  for (int step = 0; step < 24; ++step) {
    job.allocate(forward, 20 * kMiB, 1, Memory::kCache);
    job.allocate(forward, 16 * kMiB, 1);
    job.mark_scope(Mark::kScope, step % 2 == 0 ? "even" : "odd");
    job.temporary(backward);
    if (step % 5 != 0) job.mark_scope(Mark::kScopeEnd, "even");
    job.free(job.allocate(job.line(12), 64 * kMiB, 1, Memory::kCache), job.line(13));
    job.allocate(job.line(14), 4 * kMiB, 1, step % 2 == 0 ? Memory::kPinned : Memory::kDirect);
    job.work(forward, 1);
    add(Op::kGap, 0, 0, 15);
    add(Op::kWait, detail_of(Work::kSync), 0, 16);
    add(Op::kWorkCount, 0, 1000, 17);
    add(Op::kSample, step % 3, 30, 18);
    if (step == 16) add(Op::kFail, detail_of(Memory::kTensor), 16000 * kMiB, 19);
    if (step == 11 || step == 17) job.start_segment();
  }
  job.add_record(census_of(forward));
  const fs::path folder = job.write(trace, ending);
  // A checkpoint is read only when the events before it are gone.
  if (rank == 0) remove(folder / "events-1");
}

std::vector<KeepersAnswer> answers_of(const Job& job) {
  std::vector<KeepersAnswer> answers;
  for (const auto& process : job.processes) {
    for (const Census& census : process->records->censuses) {
      answers.push_back({.process = process.get(), .census = &census});
      answers.back().keepers = keepers_in(census);
      for (Keeper& keeper : answers.back().keepers)
        add_storing_line(*process, *job.code, 0, keeper);
    }
  }
  return answers;
}

// These read the events a second time, so each input gets one of them.
void replay(const Report& report, size_t choice) {
  constexpr std::array kFormats = {export_csv, export_perfetto, export_pprof, export_pytorch,
                                   export_tables};
  choice %= kFormats.size() + 1;
  if (choice == kFormats.size()) {
    if (!render_html(report).ends_with("</html>\n"))
      throw std::logic_error("the page is cut short");
    return;
  }
  Export task{report.job};
  for (const auto& process : report.job.processes) {
    if (!process->gpus.empty()) task.processes.push_back(process.get());
  }
  if (task.processes.empty()) return;
  task.on_events_read = [](uint64_t /*events*/) {};
  OutputFile file("/dev/null", false);
  kFormats.at(choice)(task, file);
}

}  // namespace

std::vector<Bundle> seed_bundles(const fs::path& scratch) {
  write_troubled_rank(0, scratch / "one", TraceBuilder::Ending::kCrash);
  write_troubled_rank(0, scratch / "two", TraceBuilder::Ending::kKill);
  write_troubled_rank(1, scratch / "two", TraceBuilder::Ending::kExit);
  return {pack_trace(scratch / "one"), pack_trace(scratch / "two"),
          pack_trace(STORED_DIR "/version-1/trace"), pack_trace(STORED_DIR "/version-2/trace")};
}

Outcome exercise(const Bundle& bundle, const fs::path& scratch) {
  unpack_trace(bundle, scratch);
  const bool at_time = bundle.size() % 4 == 0;
  Job job;
  try {
    job = load_job({scratch}, {.at_ns = at_time ? std::optional(200'000'000) : std::nullopt,
                               .complete = [&](Process& process) {
                                 add_scopes(process);
                                 if (!at_time) choose_scope(process, "even");
                               }});
  } catch (const std::runtime_error&) {
    return Outcome::kRefused;
  }
  const Report report{job, find_all(job), at_time ? Report::Moment::kTime : Report::Moment::kPeak};
  const std::vector<KeepersAnswer> answers = answers_of(job);
  for (const std::string& text :
       {render_text(report), render_json(report), render_metrics(report, 0),
        render_keepers_text(answers, {}), render_keepers_json(answers)}) {
    if (has_control_character(text)) throw std::logic_error("a report has a control character");
  }
  replay(report, serialise_bundle(bundle).size());
  const bool damaged = std::ranges::any_of(job.processes, [](auto& one) { return one->damaged; });
  return damaged ? Outcome::kReadInPart : Outcome::kRead;
}

bool has_control_character(std::string_view text) {
  unsigned char previous = 0;
  for (const unsigned char byte : text) {
    if ((byte < 0x20 && byte != '\n') || byte == 0x7F || (previous == 0xC2 && byte < 0xA0)) {
      return true;
    }
    previous = byte;
  }
  return false;
}

}  // namespace vramtrace::fuzz
