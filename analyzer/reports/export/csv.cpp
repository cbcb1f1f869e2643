// One row an event, for DuckDB, pandas or a spreadsheet.
#include <fmt/core.h>

#include <array>
#include <iterator>
#include <unordered_map>

#include "analyzer/base/strings.h"
#include "analyzer/reports/export/export.h"

namespace vramtrace {

namespace {

constexpr std::string_view kCsvHeader =
    "host,pid,rank,seconds,event,kind,gpu,amount,address,thread,duration_us,live_bytes,total_bytes,"
    "file,line,function,source,via,api,freed_at\r\n";

// Spreadsheets skip spaces and quotes, and some take the full-width signs too.
bool looks_like_formula(std::string_view text) {
  for (bool skipped = true; skipped;) {
    skipped = false;
    for (const std::string_view blank : {" ", "\"", "\u00A0", "\u3000", "\uFEFF"}) {
      if (!text.starts_with(blank)) continue;
      text.remove_prefix(blank.size());
      skipped = true;
    }
  }
  return starts_with_any(text, {"=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"});
}

// The text has no control characters. Where the list separator is a semicolon, a spreadsheet starts
// a cell after each of those, whatever the quotes.
std::string csv_cell(std::string_view text) {
  if (text.empty()) return {};
  std::string cell = "\"";
  for (size_t at = 0; at < text.size(); ++at) {
    if ((at == 0 || text[at - 1] == ';') && looks_like_formula(text.substr(at))) cell += '\'';
    cell.append(text[at] == '"' ? 2 : 1, text[at]);
  }
  return cell + '"';
}

std::string place_cell(const Site* site) {
  return site != nullptr ? csv_cell(fmt::format("{}:{}", site->file, site->line)) : "";
}

class CsvRows : public Listener {
 public:
  CsvRows(const Process& process, OutputFile& file)
      : process_(process),
        file_(file),
        who_(fmt::format("{},{},{}", csv_cell(process.identity().host), process.identity().pid,
                         process.rank ? std::to_string(*process.rank) : "")) {
    for (uint16_t ordinal = 0; ordinal < format::kMaxDevices; ++ordinal) {
      gpus_.at(ordinal) = std::to_string(process.gpu(ordinal).index);
    }
  }

  void resume(uint64_t time_ns, uint64_t dropped, std::span<const Event> held,
              const ledger::State& state) override {
    if (dropped > 0) {
      start_row(time_ns, "dropped");
      file_.write(fmt::format("{},,,{},,,,,,,,,,,,\r\n", row_, dropped));
    }
    for (Event block : held) {
      block.time_ns = time_ns;
      write("held", block, block.stack, state);
    }
  }

  void hear(const Event& event, uint32_t owner, const ledger::State& state) override {
    write(name_of(event.op), event, owner, state);
  }

 private:
  struct Cells {
    std::string site;  // From file to api.
    std::string place;
  };

  void start_row(uint64_t time_ns, const char* name) {
    row_.clear();
    fmt::format_to(std::back_inserter(row_), "{},{}.{:06},{}", who_, time_ns / 1'000'000'000,
                   time_ns / 1000 % 1'000'000, name);
  }

  void write(const char* name, const Event& event, uint32_t owner, const ledger::State& state) {
    const uint16_t device = ledger_device_of(event);
    const ledger::Balance& balance = state.devices[device].now;
    const bool has_address = event.op <= Op::kFree && (event.address & kSyntheticAddress) == 0;
    start_row(event.time_ns, name);
    fmt::format_to(std::back_inserter(row_), ",{},{},{},{},{},{},{},{},{},{}\r\n", kind_of(event),
                   gpus_.at(event.op >= Op::kShutdown ? ledger::kHost : device),
                   event.op == Op::kMark ? 0 : event.amount,
                   has_address ? std::to_string(event.address) : "", event.thread,
                   event.duration_us, balance.live(), balance.total(), cells_of(owner).site,
                   cells_of(event.op == Op::kFree ? event.stack : 0).place);
    file_.write(row_);
  }

  const Cells& cells_of(uint32_t stack) {
    const auto [known, is_new] = cells_.try_emplace(stack);
    if (!is_new) return known->second;
    const Blame& blame = process_.stacks.blame(stack);
    const Site site = blame.site != nullptr ? *blame.site : Site();
    return known->second = {
               fmt::format("{},{},{},{},{},{}", csv_cell(site.file),
                           site.line != 0 ? std::to_string(site.line) : "", csv_cell(site.function),
                           csv_cell(site.quote()), place_cell(blame.via), csv_cell(blame.api)),
               place_cell(blame.site)};
  }

  const Process& process_;
  OutputFile& file_;
  std::string who_;
  std::array<std::string, ledger::kHost + 1> gpus_;
  std::unordered_map<uint32_t, Cells> cells_;
  std::string row_;
};

}  // namespace

void export_csv(Export& task, OutputFile& file) {
  file.write(kCsvHeader);
  for (const Process* process : task.processes) {
    CsvRows rows(*process, file);
    task.play(*process, rows);
  }
}

}  // namespace vramtrace
