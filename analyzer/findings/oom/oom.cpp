// oom: a request for memory that no retry recovered.
#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "analyzer/analyses/tuning.h"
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

std::string describe_neighbours(const Job& job, const Oom& oom) {
  std::multimap<uint64_t, uint32_t, std::greater<>> largest;
  for (const auto& [pid, bytes] : oom.others_by_pid) largest.emplace(bytes, pid);
  std::string list;
  for (const auto& [bytes, pid] : largest | std::views::take(kMaxNeighbours)) {
    const Process* own = job.find(*oom.process, pid);
    list += fmt::format("{} {} ({})", list.empty() ? ":" : ",",
                        own != nullptr ? own->label() + " of this job" : fmt::format("pid {}", pid),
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
                format_size(less_or_zero(oom.own_bytes, held.live() + held.idle())));
  }
  if (oom.other_bytes > 0) finding.details.push_back(describe_neighbours(job, oom));
  finding.say("{}{} of {} was free.", oom.saw_device ? "" : "At most ",
              format_size(oom.free_bytes()), format_size(oom.gpu().total_bytes));
  if (block.value_or(0) > 0) {
    const uint64_t lack = less_or_zero(oom.failures->request, *block);
    const bool is_close =
        oom.is_tensor() && lack > 0 && ratio(lack, *block) < tuning::kSizeTolerance;
    finding.say("The largest free block in the cache was {}{}.", format_size(*block),
                is_close ? fmt::format(", {} too little", format_size(lack)) : "");
  }
  finding.add_figure("capacity_bytes", oom.gpu().total_bytes);
  finding.add_figure("free_bytes", oom.free_bytes());
  finding.add_figure("process_bytes", oom.own_bytes);
  finding.add_figure("other_process_bytes", oom.other_bytes);
  finding.add_figure("tensor_bytes", held.tensor);
  finding.add_figure("cached_bytes", held.idle());
  finding.add_figure("direct_bytes", direct);
  if (block) finding.add_figure("largest_free_block_bytes", *block);
}

void add_holding_lines(const Oom& oom, Finding& finding) {
  const Process& process = *oom.process;
  std::vector<ledger::Holding> live = oom.failures->snapshot.holdings;
  std::erase_if(live, [&](auto& one) { return process.totals_of(one).memory == Memory::kCache; });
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

std::string describe_outcome(const Oom& oom) {
  if (oom.outcome == Outcome::kGaveUp)
    return "The process exited with 0, but did no more work on a GPU.";
  if (oom.outcome == Outcome::kExpected)
    return "The job caught it and exited with 0, as a test, a probe or a search for a size does.";
  if (oom.outcome == Outcome::kSurvived)
    return "The job went on, as after a search for a batch size or an algorithm.";
  return fmt::format("The job went on, but this line failed {} times through the run.",
                     oom.failures->count - oom.failures->recovered);
}

Finding describe(const Analysis& analysis, const std::vector<Oom>& ooms) {
  const Job& job = analysis.job;
  const Oom& worst = *std::ranges::min_element(ooms, {}, &Oom::outcome);
  Finding finding{.severity = severity_of(worst)};
  finding.blame_stack(*worst.process, worst.failures->stack);
  for (const Oom& oom : ooms) {
    if (severity_of(oom) != finding.severity) continue;
    if (std::ranges::count(finding.processes, oom.process) == 0)
      finding.bytes += oom.failures->request;
    finding.add_process(*oom.process, oom.device());
  }
  finding.add_figure("request_bytes", worst.failures->request);

  OomCause cause = classify_cause(analysis, worst);
  finding.cause = cause.name;
  finding.keeper = cause.keeper;
  finding.fix = (worst.is_problem() ? "" : "if it is not meant, ") + cause.fix;
  finding.add_other_sites("Took the memory", cause.sites);
  finding.summary = fmt::format(
      "{} {}: {} did not fit ({})", worst.is_problem() ? "Out of" : "Handled running out of",
      worst.is_host() ? "pinned host memory" : "memory" + finding.where(),
      worst.is_context() ? "a context" : format_size(worst.failures->request), cause.name);
  if (job.processes.size() > 1) finding.summary += ", in " + format_processes(finding.processes);
  finding.details.push_back(std::move(cause.reason));
  if (!worst.is_host()) add_occupants(job, worst, finding);
  add_holding_lines(worst, finding);
  if (worst.outcome != Outcome::kFatal) finding.details.push_back(describe_outcome(worst));
  return finding;
}

}  // namespace

Findings find_oom(const Analysis& analysis) {
  const auto line_of = [](const Oom& oom) {
    return std::pair(oom.process->stacks.blame(oom.failures->stack).lines, oom.is_host());
  };
  return describe_groups(analysis, analysis.ooms, line_of, describe);
}

}  // namespace vramtrace
