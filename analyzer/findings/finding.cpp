#include "analyzer/findings/finding.h"

#include <algorithm>
#include <array>
#include <span>

#include "analyzer/base/words.h"

namespace vramtrace {

const char* name_of(Severity severity) {
  return std::array{"error", "warning", "note"}[static_cast<size_t>(severity)];
}

void Finding::blame_stack(const Process& process, uint32_t stack_id) {
  blame = process.stacks.blame(stack_id);
  stack = process.stacks.sites(stack_id);
  imports = process.stacks.imports(stack_id);
}

// Detectors go through the job's processes in order, so a repeat can only be the last.
void Finding::add_process(const Process& process, uint16_t device) {
  if (processes.empty() || processes.back() != &process) processes.push_back(&process);
  if (device != ledger::kHost) gpus.insert(process.gpu(device).index);
}

void Finding::add_other_site(const Site* site) {
  const auto is_same_line = [&](const Site* other) {
    return other == site || (other != nullptr && site->line != 0 && other->line == site->line &&
                             other->file == site->file);
  };
  if (site == nullptr || is_same_line(blame.site)) return;
  if (std::ranges::none_of(other_sites, is_same_line)) other_sites.push_back(site);
}

void Finding::add_other_sites(std::string label, const Sites& sites) {
  other_sites_label = std::move(label);
  for (const Site* site : sites) add_other_site(site);
}

std::string Finding::where() const {
  return gpus.empty() ? "" : " on " + format_numbered("GPU", gpus);
}

Finding finding_at(const Process& process, uint32_t stack, uint16_t device, Severity severity) {
  Finding finding{.severity = severity};
  finding.blame_stack(process, stack);
  finding.add_process(process, device);
  return finding;
}

Findings merge_by_line(Findings findings) {
  const auto key_of = [](const Finding& one) { return std::pair(one.blame.lines, one.cause); };
  Findings merged;
  for (Findings& shared : group_by(std::move(findings), key_of)) {
    std::ranges::stable_sort(shared, {}, &Finding::severity);
    Finding& worst = merged.emplace_back(std::move(shared.front()));
    for (const Finding& other : std::span(shared).subspan(1)) {
      if (other.severity != worst.severity) break;
      for (const Process* process : other.processes) worst.add_process(*process);
      for (const Site* site : other.other_sites) worst.add_other_site(site);
      worst.gpus.insert(other.gpus.begin(), other.gpus.end());
      worst.bytes += other.bytes;
    }
  }
  return merged;
}

Findings find_in_each_process(const Analysis& analysis,
                              Findings (*find)(const Analysis&, const Process&)) {
  Findings all;
  for (const auto& process : analysis.job.processes)
    std::ranges::move(find(analysis, *process), back_inserter(all));
  Findings merged = merge_by_line(std::move(all));
  for (Finding& finding : merged) finding.summary += finding.where();
  return merged;
}

void sort_worst_first(Findings& findings) {
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    return std::pair(finding.severity, UINT64_MAX - finding.bytes);
  });
}

}  // namespace vramtrace
