#include "analyzer/reports/terminal/top.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "analyzer/analyses/process_rows.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/reports/phrases.h"
#include "analyzer/reports/terminal/layout.h"

namespace vramtrace {

namespace {

constexpr size_t kTopLines = 20;
constexpr size_t kGaugeCells = 10;

struct Section {
  std::string heading;
  std::vector<std::vector<std::string>> items;  // Each with its lines.
  size_t shown = items.size();

  size_t height() const {
    size_t lines = items.empty() ? 0 : shown < items.size() ? 3 : 2;
    for (const auto& item : std::span(items).first(shown)) lines += item.size();
    return lines;
  }
};

Section table_section(const std::vector<Row>& rows, std::string_view sides) {
  const std::vector<std::string> lines = align(rows, sides);
  std::vector<std::vector<std::string>> items;
  for (const std::string& line : std::span(lines).subspan(1)) items.push_back({line});
  return {lines.front(), std::move(items)};
}

std::string latest_utilisation(const ledger::Device& device) {
  for (const ledger::Point& point : std::views::reverse(device.timeline.points)) {
    if (point.utilisation_samples > 0)
      return fmt::format("{}%", point.utilisation_sum / point.utilisation_samples);
  }
  return "-";
}

Section gpu_section(std::vector<ProcessRow> processes, bool many_hosts) {
  std::ranges::stable_sort(processes, {}, [](const ProcessRow& one) {
    return std::tie(one.process->identity().host, one.use->gpu.index);
  });
  std::vector<Row> rows = {
      {many_hosts ? "HOST" : "", "GPU", "THIS JOB", "ALL JOBS", "CAPACITY", "", "BUSY", "NAME"}};
  for (const auto& group : group_by(processes, [](const ProcessRow& one) {
         return one.process->gpu_key(one.use->gpu.ordinal);
       })) {
    const ProcessRow& latest = *std::ranges::max_element(
        group, {}, [](const ProcessRow& one) { return last_heard_unix_ns(*one.process); });
    const Gpu& gpu = latest.use->gpu;
    const ledger::Device& device = latest.process->device(gpu.ordinal);
    uint64_t ours = 0;
    for (const ProcessRow& one : group) ours += one.use->end.total_bytes();
    // The device's own figure is up to a second older than the job's, and stops with it.
    const bool sampled = latest.running && device.device_bytes;
    const uint64_t used = sampled ? std::max(ours, *device.device_bytes) : ours;
    const bool sized = gpu.total_bytes > 0;
    rows.push_back({many_hosts ? latest.process->identity().host : "", std::to_string(gpu.index),
                    format_size(ours), sampled ? format_size(used) : "-",
                    sized ? format_size(gpu.total_bytes) : "-",
                    sized ? gauge(static_cast<double>(used) / static_cast<double>(gpu.total_bytes),
                                  kGaugeCells)
                          : "",
                    latest.running ? latest_utilisation(device) : "-", gpu.name});
  }
  return table_section(rows, "<>>>><><");
}

Section process_section(const std::vector<ProcessRow>& processes, bool many_hosts, bool wide) {
  const bool ranked =
      std::ranges::any_of(processes, [](auto& one) { return one.process->rank.has_value(); });
  const auto if_wide = [&](const std::string& text) { return wide ? text : ""; };
  std::vector<Row> rows = {{many_hosts ? "HOST" : "", "GPU", "PID", ranked ? "RANK" : "", "TOTAL",
                            "TENSORS", "CACHED", if_wide("DIRECT"), if_wide("CONTEXT"), "PEAK",
                            "STATE"}};
  for (const auto& [process, use, running, state] : processes) {
    const Account& now = use->end;
    rows.push_back({many_hosts ? process->identity().host : "", std::to_string(use->gpu.index),
                    std::to_string(process->identity().pid),
                    process->rank ? std::to_string(*process->rank) : "",
                    format_size(now.total_bytes()), format_size(now.tensor_bytes),
                    format_size(now.cached_bytes), if_wide(format_size(now.direct_bytes)),
                    if_wide(now.context_bytes ? format_size(*now.context_bytes) : "-"),
                    format_size(use->highest.bytes),
                    running ? state : paint(Style::kFaint, state)});
  }
  return table_section(rows, "<>>>>>>>>><");
}

Section line_section(const std::vector<ProcessRow>& processes) {
  struct Held {
    const Site* site;
    const Site* via;
    bool is_context;
    uint32_t gpu;
    uint64_t bytes;
    uint64_t count;
  };
  std::vector<Held> all;
  for (const auto& [process, use, running, state] : processes) {
    for (const AccountLine& line : use->end.lines) {
      all.push_back({line.blame->site, line.blame->library_line(), false, use->gpu.index,
                     line.bytes, line.count});
    }
    if (use->context == nullptr || use->end.context_bytes.value_or(0) == 0) continue;
    all.push_back({process->stacks.site(use->context->stack), nullptr, true, use->gpu.index,
                   *use->end.context_bytes, 1});
  }
  std::map<const Site*, std::set<const Site*>> vias;
  for (const Held& one : all) {
    if (!one.is_context) vias[one.site].insert(one.via);
  }
  std::vector<std::pair<uint64_t, Row>> sums;
  for (const auto& group : group_by(
           all, [](const Held& one) { return std::tuple(one.site, one.via, one.is_context); })) {
    uint64_t bytes = 0;
    uint64_t count = 0;
    std::set<uint32_t> gpus;
    for (const Held& one : group) {
      bytes += one.bytes;
      count += one.count;
      gpus.insert(one.gpu);
    }
    const Held& first = group.front();
    const std::string numbered = format_numbered("", gpus);
    const bool shows_library = first.via != nullptr && vias[first.site].size() > 1;
    const Site* shown = shows_library ? first.via : first.site;
    sums.emplace_back(
        bytes,
        Row{numbered.substr(numbered.find(' ') + 1), format_size(bytes),
            format_count(count, first.is_context ? "context" : "block"), painted_place(shown),
            first.via != nullptr && !shows_library ? "via " + format_place(first.via)
                                                   : cuttable_source(shown)});
  }
  std::ranges::stable_sort(sums, std::greater(), [](auto& sum) { return sum.first; });
  std::vector<Row> rows = {{"GPU", "HOLDS", "IN", "LINE", ""}};
  for (auto& [bytes, row] : sums) rows.push_back(std::move(row));
  Section section = table_section(rows, ">><<<");
  section.shown = std::min(section.shown, kTopLines);
  return section;
}

Section finding_section(const Report& report) {
  std::vector<std::vector<std::string>> items;
  for (const Finding& finding : report.groups()) {
    items.push_back({fmt::format("{}  {}", paint(finding.severity), finding.summary)});
    if (finding.keeper) items.back().push_back("  Kept by " + name_keeper(*finding.keeper));
    if (finding.keeper && finding.keeper->site != nullptr) {
      items.back().push_back(
          fmt::format("  {} at {}", finding.keeper->is_site_certain ? "Stored" : "Probably stored",
                      place_and_source(finding.keeper->site)));
    } else if (finding.blame.site != nullptr) {
      items.back().push_back((finding.keeper ? "  Allocated at " : "  ") +
                             place_and_source(finding.blame.site));
    }
  }
  return {"FINDINGS (vramtrace report has their fixes)", std::move(items)};
}

Section warning_section(const Job& job) {
  std::vector<std::vector<std::string>> items;
  for (const std::string& warning : job.warnings()) {
    if (!warning.starts_with(kNoEndWarning)) items.push_back({warning});
  }
  return {"WARNINGS", std::move(items)};
}

// The tallest section gives way first, and each keeps an item.
void shrink_to(size_t rows, std::vector<Section>& sections) {
  for (Section& section : sections) section.shown = std::min(section.shown, rows);
  for (;;) {
    size_t height = 1;
    for (const Section& section : sections) height += section.height();
    Section& tallest = *std::ranges::max_element(
        sections, {}, [](const Section& one) { return one.shown > 1 ? one.height() : 0; });
    if (height <= rows || tallest.shown <= 1) return;
    --tallest.shown;
  }
}

}  // namespace

std::string render_top(const Report& report, const Terminal& terminal, uint64_t now_unix_ns) {
  const Job& job = report.job;
  const std::vector<ProcessRow> processes = process_rows_of(job, now_unix_ns);
  if (processes.empty()) {
    Page page(terminal);
    page.line("vramtrace: no process of this job has used a GPU so far");
    return page.take();
  }
  // A process that has ended holds nothing. Once all have, the screen shows how they ended.
  const bool running = processes.front().running;
  std::vector<ProcessRow> current = processes;
  std::erase_if(current, [&](const ProcessRow& one) { return running && has_ended(one); });
  const bool many_hosts = std::ranges::any_of(processes, [&](const ProcessRow& one) {
    return one.process->identity().host != processes.front().process->identity().host;
  });
  std::vector<Section> sections = {
      gpu_section(current, many_hosts),
      process_section(processes, many_hosts, terminal.columns == 0 || terminal.columns >= 100),
      finding_section(report), line_section(current), warning_section(job)};
  if (terminal.rows > 0) shrink_to(terminal.rows, sections);

  std::vector<std::string> lines = {fmt::format(
      "vramtrace: {}{}{}", paint(Style::kBold, headline(report)),
      running ? " so far" : ", as last seen", job.is_simulated() ? " (simulated GPUs)" : "")};
  for (Section& section : sections) {
    if (section.items.empty()) continue;
    // One more row takes no more room than saying so.
    if (section.shown + 1 == section.items.size() && section.items.back().size() == 1)
      ++section.shown;
    lines.insert(lines.end(), {"", paint(Style::kBold, section.heading)});
    for (const auto& item : std::span(section.items).first(section.shown))
      lines.insert(lines.end(), item.begin(), item.end());
    if (section.shown == section.items.size()) continue;
    lines.push_back(
        paint(Style::kFaint, fmt::format("... and {} more", section.items.size() - section.shown)));
  }
  if (terminal.rows > 0 && lines.size() > terminal.rows) lines.resize(terminal.rows);
  Page page(terminal);
  for (const std::string& line : lines) page.clipped(line);
  return page.take();
}

}  // namespace vramtrace
