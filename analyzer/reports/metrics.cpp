#include "analyzer/reports/metrics.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "analyzer/analyses/process_rows.h"
#include "analyzer/analyses/steps.h"
#include "analyzer/base/strings.h"
#include "analyzer/model/coverage.h"

namespace vramtrace {

namespace {

constexpr size_t kMaxGpuSeries = 64;
constexpr size_t kMaxLineSeries = 10;
constexpr size_t kMaxLabelBytes = 200;

// Its end, where a path has the file's name.
std::string label_value(std::string_view text) {
  std::string value;
  for (const char letter : printable(text.substr(less_or_zero(text.size(), kMaxLabelBytes)))) {
    if (letter == '"' || letter == '\\') value += '\\';
    value += letter;
  }
  return value;
}

class Metrics {
 public:
  using Labels = std::vector<std::pair<const char*, std::string>>;

  explicit Metrics(const std::string& run) : run_(label_value(run)) {}

  void begin(const char* name, const char* help) {
    name_ = name;
    text_ += fmt::format("# HELP vramtrace_{0} {1}\n# TYPE vramtrace_{0} gauge\n", name, help);
  }

  void add(const Labels& labels, uint64_t value) {
    text_ += fmt::format("vramtrace_{}{{run=\"{}\"", name_, run_);
    for (const auto& [name, text] : labels)
      text_ += fmt::format(",{}=\"{}\"", name, label_value(text));
    text_ += fmt::format("}} {}\n", value);
  }

  std::string take() { return std::move(text_); }

 private:
  std::string run_;
  const char* name_ = "";
  std::string text_;
};

// Of all the job's processes there.
struct GpuTotals {
  std::array<uint64_t, 5> parts = {};
  uint64_t total = 0;
  uint64_t peak = 0;
  uint64_t capacity = 0;
};

// The largest, and those that are alike in the order of their keys.
template <typename Key, typename Value>
std::vector<std::pair<Key, Value>> largest_of(const std::map<Key, Value>& all, size_t most,
                                              const auto& size_of) {
  std::vector<std::pair<Key, Value>> sorted(all.begin(), all.end());
  std::ranges::stable_sort(sorted, std::greater(), [&](auto& one) { return size_of(one.second); });
  if (sorted.size() > most) sorted.resize(most);
  return sorted;
}

void add_gpus(Metrics& metrics, const std::vector<ProcessRow>& rows) {
  static constexpr std::array kParts = {"tensor", "cached", "direct", "context", "unattributed"};
  std::map<std::pair<std::string, uint32_t>, GpuTotals> all;
  for (const ProcessRow& row : rows) {
    GpuTotals& gpu = all[{row.process->host(), row.use->gpu.index}];
    gpu.peak = std::max(gpu.peak, row.use->highest.bytes);
    gpu.capacity = row.use->gpu.total_bytes;
    if (has_ended(row)) continue;
    const Account& now = row.use->end;
    const std::array parts = {now.tensor_bytes, now.cached_bytes, now.direct_bytes,
                              now.context_bytes.value_or(0), now.unattributed_bytes.value_or(0)};
    std::ranges::transform(gpu.parts, parts, gpu.parts.begin(), std::plus());
    gpu.total += now.total_bytes();
  }
  const auto gpus = largest_of(all, kMaxGpuSeries, [](const GpuTotals& gpu) { return gpu.total; });
  const auto labels_of = [](const auto& key) {
    return Metrics::Labels{{"host", key.first}, {"gpu", std::to_string(key.second)}};
  };
  metrics.begin("memory_bytes", "What the job holds on a GPU now, by part.");
  for (const auto& [key, gpu] : gpus) {
    for (size_t part = 0; part < kParts.size(); ++part) {
      Metrics::Labels labels = labels_of(key);
      labels.emplace_back("part", kParts.at(part));
      metrics.add(labels, gpu.parts.at(part));
    }
  }
  metrics.begin("peak_bytes", "The highest total of one process on a GPU so far.");
  for (const auto& [key, gpu] : gpus) metrics.add(labels_of(key), gpu.peak);
  metrics.begin("capacity_bytes", "The memory of a GPU.");
  for (const auto& [key, gpu] : gpus) {
    if (gpu.capacity > 0) metrics.add(labels_of(key), gpu.capacity);
  }
  metrics.begin("gpus_left_out", "The job's least used GPUs, which have no series.");
  metrics.add({}, all.size() - gpus.size());
}

void add_lines(Metrics& metrics, const std::vector<ProcessRow>& rows) {
  // By the label itself, since two series must not have the same.
  std::map<std::string, uint64_t> all;
  for (const ProcessRow& row : rows) {
    if (has_ended(row)) continue;
    for (const AccountLine& line : row.use->end.lines) {
      const Site* site = line.blame->site;
      const std::string place =
          site != nullptr ? fmt::format("{}:{}", site->file, site->line) : "unknown";
      all[printable(place.substr(less_or_zero(place.size(), kMaxLabelBytes - 8)))] += line.bytes;
    }
  }
  metrics.begin("line_bytes", "The live bytes of the largest lines, over all processes.");
  for (const auto& [place, bytes] : largest_of(all, kMaxLineSeries, std::identity()))
    metrics.add({{"line", place}}, bytes);
}

// Every kind has its series from the start, so that an alert sees it rise.
void add_findings(Metrics& metrics, const Findings& findings) {
  metrics.begin("findings", "How many findings the job has so far.");
  for (const std::string& kind : finding_kinds()) {
    for (const Severity severity : {Severity::kError, Severity::kWarning, Severity::kNote}) {
      metrics.add({{"kind", kind}, {"severity", name_of(severity)}},
                  std::ranges::count_if(findings, [&](const Finding& finding) {
                    return finding.kind == kind && finding.severity == severity;
                  }));
    }
  }
  metrics.begin("finding_bytes", "The bytes of the errors and warnings of a kind.");
  for (const std::string& kind : finding_kinds()) {
    uint64_t bytes = 0;
    for (const Finding& finding : findings) {
      if (finding.kind == kind && finding.severity != Severity::kNote) bytes += finding.bytes;
    }
    metrics.add({{"kind", kind}}, bytes);
  }
}

}  // namespace

std::string render_metrics(const Report& report, uint64_t now_unix_ns) {
  const Job& job = report.job;
  if (job.processes.empty()) return {};  // Only a process has the run's id.
  const std::vector<ProcessRow> rows = process_rows_of(job, now_unix_ns);
  Metrics metrics(job.processes.front()->identity().run_id);
  metrics.begin("updated_timestamp_seconds", "When this file was written.");
  metrics.add({}, now_unix_ns / 1'000'000'000);
  metrics.begin("simulated", "1 when the GPUs are simulated.");
  metrics.add({}, job.is_simulated() ? 1 : 0);
  metrics.begin("incomplete", "1 when the trace lacks some of what the job did.");
  metrics.add({}, coverage_of(job).is_whole() ? 0 : 1);
  std::set<const Process*> running;
  for (const ProcessRow& row : rows) {
    if (!has_ended(row)) running.insert(row.process);
  }
  metrics.begin("running_processes", "The processes that use a GPU now.");
  metrics.add({}, running.size());
  uint64_t steps = 0;
  for (const auto& process : job.processes) {
    if (const auto loop = main_loop_of(*process)) steps = std::max(steps, loop->steps);
  }
  metrics.begin("steps", "The steps of the process that has made most.");
  metrics.add({}, steps);
  add_gpus(metrics, rows);
  add_lines(metrics, rows);
  add_findings(metrics, report.findings);
  return metrics.take();
}

}  // namespace vramtrace
