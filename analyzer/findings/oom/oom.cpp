// oom: a request for memory that no retry recovered.
#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/groups.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/findings/oom/cause.h"

namespace vramtrace {

namespace {

using Outcome = Oom::Outcome;

constexpr size_t kMaxNeighbours = 3;
constexpr size_t kMaxHoldingLines = 3;

Severity severity_of(const Oom& oom) {
  if (!oom.is_problem()) return Severity::kNote;
  return oom.outcome == Outcome::kFatal ? Severity::kError : Severity::kWarning;
}

std::string name_neighbour(const Job& job, const Oom& oom, uint32_t pid) {
  for (const auto& process : job.processes) {
    if (process->identity().pid == pid && process->identity().host == oom.process->identity().host)
      return process->label() + " of this job";
  }
  return fmt::format("pid {}", pid);
}

std::string describe_neighbours(const Job& job, const Oom& oom) {
  std::multimap<uint64_t, uint32_t, std::greater<>> largest;
  for (const auto& [pid, bytes] : oom.others_by_pid) largest.emplace(bytes, pid);
  std::string list;
  for (const auto& [bytes, pid] : largest | std::views::take(kMaxNeighbours)) {
    list += fmt::format("{} {} ({})", list.empty() ? ":" : ",", name_neighbour(job, oom, pid),
                        format_size(bytes));
  }
  if (largest.size() > kMaxNeighbours) {
    list += fmt::format(" and {} more", largest.size() - kMaxNeighbours);
  }
  return fmt::format("Other processes held {}{}.", format_size(oom.other_bytes), list);
}

void add_occupants(const Job& job, const Oom& oom, Finding& finding) {
  const ledger::Balance& held = oom.failures->balance;
  const std::optional<uint64_t> block = oom.failures->snapshot.largest_free_block;
  const uint64_t direct = held.direct + held.pooled;
  if (oom.own_bytes > 0) {
    finding.say("This process held {}: tensors {}, cached {}, direct {}, context and other {}.",
                format_size(oom.own_bytes), format_size(held.tensor), format_size(held.idle()),
                format_size(direct),
                format_size(ledger::less_or_zero(oom.own_bytes, held.live() + held.idle())));
  }
  if (oom.other_bytes > 0) finding.details.push_back(describe_neighbours(job, oom));
  finding.say("{}{} of {} was free.", oom.saw_device ? "" : "At most ",
              format_size(oom.free_bytes()), format_size(oom.gpu().total_bytes));
  if (block.value_or(0) > 0) {
    const uint64_t lack = ledger::less_or_zero(oom.failures->request, *block);
    const bool is_close =
        oom.is_tensor() && lack > 0 && ratio(lack, *block) < tuning::kSizeTolerance;
    finding.say("The largest free block in the cache was {}{}.", format_size(*block),
                is_close ? fmt::format(", {} too little", format_size(lack)) : "");
  }
  for (const auto& [name, bytes] : {std::pair("capacity_bytes", oom.gpu().total_bytes),
                                    {"free_bytes", oom.free_bytes()},
                                    {"process_bytes", oom.own_bytes},
                                    {"other_process_bytes", oom.other_bytes},
                                    {"tensor_bytes", held.tensor},
                                    {"cached_bytes", held.idle()},
                                    {"direct_bytes", direct}}) {
    finding.figures[name] = static_cast<double>(bytes);
  }
  if (block) finding.figures["largest_free_block_bytes"] = static_cast<double>(*block);
}

void add_holding_lines(const Oom& oom, Finding& finding) {
  const Process& process = *oom.process;
  std::vector<ledger::Holding> live = oom.failures->snapshot.holdings;
  std::erase_if(live, [&](const ledger::Holding& holding) {
    return process.state().stacks[holding.totals].memory == Memory::kCache;
  });
  std::vector<std::string> list;
  for (const AccountLine& line : group_by_line(live, process.state(), process.stacks)) {
    const double share = ratio(line.bytes, oom.gpu().total_bytes + 1);
    if (list.size() == kMaxHoldingLines || share < tuning::kScrapShare) break;
    list.push_back(fmt::format("{} ({} in {})", format_place(line.blame->site),
                               format_size(line.bytes), format_count(line.count, "block")));
    finding.add_other_site(line.blame->site);
  }
  if (!list.empty()) finding.say("Most was held by {}.", join(list, ", "));
}

void add_outcome(const Oom& oom, Finding& finding) {
  if (oom.outcome == Outcome::kGaveUp) {
    finding.say("The process exited with 0, but did no more work on a GPU.");
  } else if (oom.outcome == Outcome::kRecurring) {
    finding.say("The job went on, but this line failed {} times through the run.",
                oom.failures->count - oom.failures->recovered);
  } else if (oom.outcome == Outcome::kExpected) {
    finding.say(
        "The job caught it and exited with 0, as a test, a probe or a search for a size does.");
  } else if (oom.outcome == Outcome::kSurvived) {
    finding.say("The job went on, as after a search for a batch size or an algorithm.");
  }
}

Finding describe(const Analysis& analysis, const std::vector<Oom>& ooms) {
  const Job& job = analysis.job;
  const Oom& worst = *std::ranges::min_element(ooms, {}, &Oom::outcome);
  Finding finding{.severity = severity_of(worst), .other_sites_label = "Took the memory"};
  finding.blame_stack(*worst.process, worst.failures->stack);
  for (const Oom& oom : ooms) {
    if (severity_of(oom) != finding.severity) continue;
    if (finding.processes.empty() || finding.processes.back() != oom.process) {
      finding.bytes += oom.failures->request;
    }
    finding.add_process(*oom.process, oom.failures->device);
  }
  finding.figures["request_bytes"] = static_cast<double>(worst.failures->request);

  OomCause cause = classify_cause(analysis, worst);
  finding.cause = cause.name;
  finding.keeper = cause.keeper;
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
  add_outcome(worst, finding);
  return finding;
}

}  // namespace

Findings find_oom(const Analysis& analysis) {
  const auto line_of = [](const Oom& oom) {
    return std::pair(oom.process->stacks.blame(oom.failures->stack).lines, oom.is_host());
  };
  Findings findings;
  for (const std::vector<Oom>& shared : group_by(analysis.ooms, line_of)) {
    findings.push_back(describe(analysis, shared));
  }
  return findings;
}

}  // namespace vramtrace
