// oom: a request for memory that no retry recovered.
#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "analyzer/findings/finding.h"
#include "analyzer/findings/groups.h"
#include "analyzer/findings/merge.h"
#include "analyzer/findings/oom_cause.h"
#include "analyzer/model/wording.h"

namespace vramtrace {

namespace {

using Outcome = Shortage::Outcome;

constexpr size_t kMaxHandledFailures = 3;
constexpr size_t kMaxNeighbours = 3;
constexpr size_t kMaxHoldingLines = 3;

Severity severity_of(const Shortage& shortage) {
  if (!shortage.is_problem()) return Severity::kNote;
  return shortage.outcome == Outcome::kFatal ? Severity::kError : Severity::kWarning;
}

std::string name_neighbour(const Job& job, const Shortage& shortage, uint32_t pid) {
  for (const auto& process : job.processes) {
    if (process->identity().pid != pid ||
        process->identity().host != shortage.process->identity().host) {
      continue;
    }
    return process->label() + " of this job";
  }
  return fmt::format("pid {}", pid);
}

std::string describe_neighbours(const Job& job, const Shortage& shortage) {
  std::vector<std::pair<uint64_t, uint32_t>> largest;
  largest.reserve(shortage.others_by_pid.size());
  for (const auto& [pid, bytes] : shortage.others_by_pid) largest.emplace_back(bytes, pid);
  std::ranges::sort(largest, std::greater());
  std::string list;
  for (const auto& [bytes, pid] :
       std::span(largest).first(std::min(largest.size(), kMaxNeighbours))) {
    list += fmt::format("{} {} ({})", list.empty() ? ":" : ",", name_neighbour(job, shortage, pid),
                        format_size(bytes));
  }
  if (largest.size() > kMaxNeighbours) {
    list += fmt::format(" and {} more", largest.size() - kMaxNeighbours);
  }
  return fmt::format("Other processes held {}{}.", format_size(shortage.other_bytes), list);
}

void add_occupants(const Job& job, const Shortage& shortage, Finding& finding) {
  const ledger::Balance& held = shortage.failures->balance;
  const std::optional<uint64_t> block = shortage.failures->scene.largest_free_block;
  const uint64_t direct = held.direct + held.pooled;
  if (shortage.own_bytes > 0) {
    finding.details.push_back(fmt::format(
        "This process held {}: tensors {}, cached {}, direct {}, context and other {}.",
        format_size(shortage.own_bytes), format_size(held.tensor), format_size(held.idle()),
        format_size(direct),
        format_size(ledger::less_or_zero(shortage.own_bytes, held.live() + held.idle()))));
  }
  if (shortage.other_bytes > 0) finding.details.push_back(describe_neighbours(job, shortage));
  const bool saw_device =
      shortage.process->records->failures[shortage.failures->record].device_used_bytes.has_value();
  finding.details.push_back(fmt::format("{}{} of {} was free.", saw_device ? "" : "At most ",
                                        format_size(shortage.free_bytes()),
                                        format_size(shortage.gpu().total_bytes)));
  if (block.value_or(0) > 0) {
    const uint64_t lack = ledger::less_or_zero(shortage.failures->request, *block);
    const bool is_close = shortage.is_tensor() && lack > 0 && lack < *block / 10;
    finding.details.push_back(
        fmt::format("The largest free block in the cache was {}{}.", format_size(*block),
                    is_close ? fmt::format(", {} too little", format_size(lack)) : ""));
  }
  for (const auto& [name, bytes] : {std::pair("capacity_bytes", shortage.gpu().total_bytes),
                                    {"free_bytes", shortage.free_bytes()},
                                    {"process_bytes", shortage.own_bytes},
                                    {"other_process_bytes", shortage.other_bytes},
                                    {"tensor_bytes", held.tensor},
                                    {"cached_bytes", held.idle()},
                                    {"direct_bytes", direct}}) {
    finding.figures[name] = static_cast<double>(bytes);
  }
  if (block) finding.figures["largest_free_block_bytes"] = static_cast<double>(*block);
}

// Lines with under a fiftieth of the GPU are not worth the reader's time.
void add_holding_lines(const Shortage& shortage, Finding& finding) {
  const Process& process = *shortage.process;
  std::vector<ledger::Holding> live = shortage.failures->scene.holdings;
  std::erase_if(live, [&](const ledger::Holding& holding) {
    return process.state().holders[holding.holder].memory == Memory::kCache;
  });
  std::string list;
  size_t shown = 0;
  for (const AccountLine& line : group_by_line(live, process.state(), process.stacks)) {
    if (++shown > kMaxHoldingLines || line.bytes < shortage.gpu().total_bytes / 50) break;
    list += fmt::format("{}{} ({} in {})", list.empty() ? "" : ", ", format_place(line.blame->site),
                        format_size(line.bytes), format_count(line.count, "block"));
    finding.add_other_site(line.blame->site);
  }
  if (!list.empty()) finding.details.push_back(fmt::format("Most was held by {}.", list));
}

std::string describe_outcome(const Shortage& shortage) {
  const uint64_t times = shortage.failures->count - shortage.failures->recovered;
  switch (shortage.outcome) {
    case Outcome::kFatal:
      return {};
    case Outcome::kGaveUp:
      return "The process exited with 0, but did no more work on a GPU.";
    case Outcome::kRecurring:
      return fmt::format("The job went on, but this line failed {} times through the run.", times);
    case Outcome::kSearch:
      return "The line's requests had been rising, as in a search for the largest batch.";
    default:
      return "The job went on, as after a search for a batch size or an algorithm.";
  }
}

Finding describe(const Job& job, const std::vector<Shortage>& shortages) {
  const Shortage& worst = *std::ranges::min_element(shortages, {}, &Shortage::outcome);
  Finding finding{.severity = severity_of(worst), .other_sites_label = "Took the memory"};
  finding.blame_stack(*worst.process, worst.failures->stack);
  for (const Shortage& shortage : shortages) {
    if (severity_of(shortage) != finding.severity) continue;
    if (finding.processes.empty() || finding.processes.back() != shortage.process) {
      finding.bytes += shortage.failures->request;
    }
    finding.add_process(*shortage.process);
    if (!shortage.is_host()) finding.gpus.insert(shortage.gpu().index);
  }
  finding.figures["request_bytes"] = static_cast<double>(worst.failures->request);

  OomCause cause = explain_shortage(job, worst);
  finding.cause = cause.name;
  finding.fix = (worst.is_problem() ? "" : "if it is not meant, ") + cause.fix;
  for (const Site* site : cause.sites) finding.add_other_site(site);
  finding.summary = fmt::format(
      "{} {}: {} did not fit ({})", worst.is_problem() ? "Out of" : "Handled running out of",
      worst.is_host() ? "pinned host memory" : "memory on " + format_numbered("GPU", finding.gpus),
      worst.is_context() ? "a context" : format_size(worst.failures->request), cause.name);
  if (job.processes.size() > 1) finding.summary += ", in " + format_processes(finding.processes);
  finding.details.push_back(std::move(cause.reason));
  if (!worst.is_host()) add_occupants(job, worst, finding);
  add_holding_lines(worst, finding);
  if (std::string outcome = describe_outcome(worst); !outcome.empty()) {
    finding.details.push_back(std::move(outcome));
  }
  return finding;
}

}  // namespace

Findings find_oom(const Job& job, const FindOptions& /*options*/) {
  std::vector<Shortage> shortages;
  for (const auto& process : job.processes) {
    for (Shortage& shortage : shortages_of(*process)) shortages.push_back(std::move(shortage));
  }
  const auto line_of = [](const Shortage& shortage) {
    return std::pair(shortage.process->stacks.blame(shortage.failures->stack).site,
                     shortage.is_host());
  };
  Findings findings;
  for (const std::vector<Shortage>& shared : group_by(std::move(shortages), line_of)) {
    findings.push_back(describe(job, shared));
  }
  cap_notes(findings, kMaxHandledFailures);
  return findings;
}

}  // namespace vramtrace
