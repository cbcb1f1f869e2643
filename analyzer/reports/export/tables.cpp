// The tables of the Parquet export, as a stream for python/vramtrace/_parquet.py, which has their
// types. Each batch is a line of JSON. A batch of events is followed by its columns, each of int64.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <array>
#include <set>
#include <unordered_map>

#include "analyzer/analyses/steps.h"
#include "analyzer/base/strings.h"
#include "analyzer/findings/finding.h"
#include "analyzer/reports/export/export.h"
#include "analyzer/reports/json/values.h"

namespace vramtrace {

namespace {

constexpr size_t kRowsInBatch = 4096;
constexpr size_t kEventsInBatch = size_t{1} << 18;

void write_line(OutputFile& file, const Json& json) {
  file.write(json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
}

class RowWriter {
 public:
  RowWriter(OutputFile& file, const char* table) : file_(file), table_(table) {}

  void add(Json row) {
    rows_.push_back(std::move(row));
    if (rows_.size() == kRowsInBatch) flush();
  }

  void flush() {
    write_line(file_, {{"table", table_}, {"rows", std::exchange(rows_, Json::array())}});
  }

 private:
  OutputFile& file_;
  const char* table_;
  Json rows_ = Json::array();
};

void add_site(const Site* site, Json& row) {
  if (site == nullptr) return;
  row["file"] = site->file;
  row["line"] = site->line;
  row["function"] = site->function;
  row["source"] = site->quote();
}

Json process_row(const Job& job, const Process& process, const GpuUse& use) {
  const Identity& identity = process.identity();
  Json row = {{"run_id", identity.run_id},
              {"host", identity.host},
              {"pid", identity.pid},
              {"command", join(process.shown_command, " ")},
              {"started", identity.start_unix_ns / 1000},
              {"seconds", to_seconds(process.duration_ns())},
              {"complete", process.is_complete()},
              {"simulated", job.is_simulated()},
              {"events", process.state().events},
              {"dropped_events", process.dropped_events},
              {"gpu", use.gpu.index},
              {"gpu_name", use.gpu.name},
              {"capacity_bytes", use.gpu.total_bytes},
              {"max_total_bytes", use.highest.bytes},
              {"max_tensor_bytes", use.max_tensor_bytes},
              {"peak_live_bytes", use.peak.live_bytes()}};
  if (use.peak.context_bytes) row["context_bytes"] = *use.peak.context_bytes;
  if (process.rank) row["rank"] = *process.rank;
  if (process.records->exit) row["exit_status"] = process.records->exit->status;
  if (const auto loop = main_loop_of(process)) row["steps"] = loop->steps;
  return row;
}

void write_findings(const Export& task, OutputFile& file) {
  RowWriter table(file, "findings");
  const Findings findings = find_all(task.job);
  for (const Finding& finding : findings) {
    Json processes = Json::array();
    for (size_t number = 0; number < task.processes.size(); ++number) {
      if (std::ranges::count(finding.processes, task.processes[number]) > 0)
        processes.push_back(number);
    }
    if (processes.empty() && task.is_part_of_job) continue;
    Json row = {{"kind", finding.kind},   {"severity", name_of(finding.severity)},
                {"bytes", finding.bytes}, {"processes", std::move(processes)},
                {"gpus", finding.gpus},   {"summary", finding.summary},
                {"fix", finding.fix},     {"simulated", task.job.is_simulated()}};
    if (!finding.cause.empty()) row["cause"] = finding.cause;
    if (!finding.scope.empty()) row["scope"] = finding.scope;
    if (finding.keeper) row["keeper"] = finding.keeper->path;
    add_site(finding.blame.site, row);
    table.add(std::move(row));
  }
  table.flush();
}

// `used` has those of the events.
void write_stacks(const Process& process, size_t number, std::set<uint32_t> used,
                  OutputFile& file) {
  struct Totals {
    uint64_t peak = 0;
    uint64_t end = 0;
    ledger::Amount allocated;
  };
  std::unordered_map<uint32_t, Totals> sums;
  for (const ledger::StackTotals& totals : process.state().stacks) {
    used.insert(totals.stack);
    if (totals.memory == Memory::kCache || totals.memory == Memory::kPinned) continue;
    Totals& sum = sums[totals.stack];
    sum.peak += process.ledger.at_peak(totals).bytes;
    sum.end += process.ledger.at_end(totals).bytes;
    sum.allocated.bytes += totals.allocated.bytes;
    sum.allocated.blocks += totals.allocated.blocks;
  }
  RowWriter stacks(file, "stacks");
  RowWriter frames(file, "frames");
  for (const uint32_t stack : used) {
    const Blame& blame = process.stacks.blame(stack);
    const Totals& sum = sums[stack];
    Json row = {{"process", number},
                {"stack", stack},
                {"peak_bytes", sum.peak},
                {"end_bytes", sum.end},
                {"allocated_bytes", sum.allocated.bytes},
                {"allocations", sum.allocated.blocks}};
    add_site(blame.site, row);
    if (!blame.api.empty()) row["api"] = blame.api;
    if (!blame.library.empty()) row["library"] = blame.library;
    if (const char* phase = name_of(blame.purpose.phase)) row["phase"] = phase;
    stacks.add(std::move(row));
    size_t depth = 0;
    for (const Site* site : process.stacks.sites(stack)) {
      Json frame = {{"process", number},
                    {"stack", stack},
                    {"depth", depth++},
                    {"is_user", site->owner == Owner::kUser}};
      add_site(site, frame);
      frames.add(std::move(frame));
    }
  }
  stacks.flush();
  frames.flush();
}

// -1 is null. Texts are indexes into the batch's `words`.
class EventColumns : public Listener {
 public:
  EventColumns(const Process& process, size_t number, OutputFile& file)
      : process_(process), number_(number), file_(file) {
    for (uint16_t ordinal = 0; ordinal < format::kMaxDevices; ++ordinal)
      gpus_.at(ordinal) = process.gpu(ordinal).index;
    gpus_.back() = -1;
    for (std::vector<int64_t>& column : columns_) column.resize(kEventsInBatch);
  }

  void resume(uint64_t time_ns, uint64_t dropped, std::span<const Event> held,
              const ledger::State& state) override {
    if (dropped > 0)
      add("dropped", {.time_ns = time_ns, .amount = dropped, .op = Op::kShutdown}, 0, state);
    for (Event block : held) {
      block.time_ns = time_ns;
      add("held", block, block.stack, state);
    }
  }

  void hear(const Event& event, uint32_t owner, const ledger::State& state) override {
    add(name_of(event.op), event, owner, state);
  }

  // Returns the stacks that the events name.
  std::set<uint32_t> finish() {
    flush();
    std::set<uint32_t> stacks;
    for (uint32_t stack = 0; stack < is_named_.size(); ++stack) {
      if (is_named_[stack]) stacks.insert(stack);
    }
    return stacks;
  }

 private:
  static constexpr std::array kColumns = {
      "microseconds", "event",      "kind",        "gpu",   "amount",        "address", "thread",
      "duration_us",  "live_bytes", "total_bytes", "stack", "freeing_stack", "step",    "scope"};

  void add(const char* name, const Event& event, uint32_t owner, const ledger::State& state) {
    const uint16_t device = ledger_device_of(event);
    const ledger::Balance& balance = state.devices[device].now;
    const bool has_device = event.op < Op::kShutdown;
    const bool has_address = event.op <= Op::kFree && (event.address & kSyntheticAddress) == 0;
    const auto when = [](bool is_known, uint64_t value) {
      return is_known ? static_cast<int64_t>(value & INT64_MAX) : -1;
    };
    const std::array<int64_t, kColumns.size()> row = {
        when(true, event.time_ns / 1000),
        word(name),
        word(kind_of(event)),
        gpus_.at(has_device ? device : ledger::kHost),
        when(event.op != Op::kMark, event.amount),
        when(has_address, event.address),
        when(event.thread != 0, event.thread),
        event.duration_us,
        when(has_device, balance.live()),
        when(has_device, balance.total()),
        stack_number(owner),
        stack_number(event.op == Op::kFree ? event.stack : 0),
        marks_steps_ ? when(true, less_or_zero(state.now.step, unmarked_steps_) + 1)
                     : state.now.step,
        state.scope() != 0 ? word(process_.records->strings[state.scope()].c_str()) : -1};
    for (size_t column = 0; column < row.size(); ++column) columns_[column][count_] = row[column];
    if (++count_ == kEventsInBatch) flush();
  }

  int64_t stack_number(uint32_t stack) {
    if (stack == 0 || stack > format::kMaxId) return -1;
    if (stack >= is_named_.size()) is_named_.resize(stack + 1);
    is_named_[stack] = true;
    return stack;
  }

  // Every text stays where it is, so its address names it.
  int64_t word(const char* text) {
    if (*text == '\0') return -1;
    const auto key = reinterpret_cast<uintptr_t>(text);
    if (const Word* known = indexes_.find(key, 1)) return known->index;
    indexes_.insert({key, 1, static_cast<uint32_t>(words_.size())});
    words_.emplace_back(text);
    return static_cast<int64_t>(words_.size()) - 1;
  }

  void flush() {
    write_line(file_, {{"table", "events"},
                       {"process", number_},
                       {"count", count_},
                       {"columns", kColumns},
                       {"words", std::exchange(words_, {})}});
    for (const std::vector<int64_t>& column : columns_)
      file_.write({reinterpret_cast<const char*>(column.data()), count_ * sizeof(int64_t)});
    indexes_ = {};
    count_ = 0;
  }

  struct Word {
    uint64_t key = 0;
    uint32_t group = 0;
    uint32_t index = 0;
  };

  const Process& process_;
  size_t number_;
  OutputFile& file_;
  bool marks_steps_ = process_.state().job_marks_steps;
  uint32_t unmarked_steps_ = steps_before_marks(process_.state());
  std::array<int64_t, ledger::kHost + 1> gpus_ = {};
  std::array<std::vector<int64_t>, kColumns.size()> columns_;
  size_t count_ = 0;
  std::vector<std::string> words_;
  ledger::FlatMap<Word> indexes_;
  std::vector<bool> is_named_;
};

}  // namespace

void export_tables(Export& task, OutputFile& file) {
  const Process& first = *task.processes.front();
  // A run id may be used again, on another day or another cluster.
  std::string job = fmt::format("{}-{}", first.identity().run_id, task.job.start_unix_ns() / 1000);
  if (task.is_part_of_job) job += fmt::format("-{}", first.identity().pid);
  write_line(file, {{"job", job}, {"notes", task.notes}});
  write_findings(task, file);
  for (size_t number = 0; number < task.processes.size(); ++number) {
    const Process& process = *task.processes[number];
    RowWriter processes(file, "processes");
    for (const GpuUse& use : process.gpus) {
      Json row = process_row(task.job, process, use);
      row["process"] = number;
      processes.add(std::move(row));
    }
    processes.flush();
    EventColumns events(process, number, file);
    if (task.wants_events) task.play(process, events);
    write_stacks(process, number, events.finish(), file);
  }
  write_line(file, {{"end", true}});
}

}  // namespace vramtrace
