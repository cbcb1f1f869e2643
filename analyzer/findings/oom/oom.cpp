// oom: a request for memory that no retry recovered.
#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/findings/oom/cause.h"
#include "analyzer/findings/oom/held_rows.h"
#include "analyzer/frameworks/operators.h"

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
  if (oom.is_owner_unknown) {
    return fmt::format(
        "NVML does not say who held {}: other processes, or this one's modules, streams and the "
        "like.",
        format_size(oom.other_bytes));
  }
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
  if (!oom.is_sized() && !oom.is_context())
    finding.say("The driver does not say how much it wanted.");
  if (oom.other_bytes > 0) finding.details.push_back(describe_neighbours(job, oom));
  finding.say("{}{} of {} was free.", oom.saw_device ? "" : "At most ",
              format_size(oom.free_bytes()), format_size(oom.gpu().total_bytes));
  if (block.value_or(0) > 0 && ratio(held.idle(), oom.own_bytes) >= tuning::kScrapShare) {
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
  const std::vector<AccountLine> lines = group_by_line(live, process.state(), process.stacks);
  if (finding.other_sites.empty() && !lines.empty() &&
      lines.front().blame->site == finding.blame.site)
    finding.other_sites_label = "Also held memory";
  for (const AccountLine& line : lines | std::views::take(kMaxHoldingLines)) {
    if (ratio(line.bytes, oom.gpu().total_bytes + 1) >= tuning::kScrapShare)
      finding.add_other_site(line.blame->site);
  }
}

FailedRequest request_of(const Shortfall& shortfall) {
  const Process& process = *shortfall.oom.process;
  const Held& request = shortfall.holdings.request();
  const uint32_t stack = request.blame->stack;
  return {shortfall.holdings.stage,
          operator_in(process.stacks.sites(stack)),
          request.shape->sizes,
          std::string(request.dtype().name),
          name_of_layer(*process.records, request.layer),
          process.records->layers[request.layer].type,
          process.stacks.autograd_node(stack),
          shortfall.oom.is_tensor()};
}

void add_need(const Shortfall& shortfall, Finding& finding) {
  const ledger::Failures& failures = *shortfall.oom.failures;
  const uint64_t need = shortfall.need.demand.peak();
  if (shortfall.missed_bytes > 0) finding.add_figure("missed_bytes", shortfall.missed_bytes);
  finding.add_figure("needed_bytes", need);
  finding.add_figure("room_bytes", shortfall.room_bytes);
  const bool is_loading = shortfall.holdings.stage.phase == Phase::kLoading;
  const Demand& demand = shortfall.need.demand;
  if (shortfall.need.is_open_ended) {
    finding.say("{} was not seen, so it may take more than any fix here frees.",
                is_loading ? "The rest of the model" : "The rest of the step");
  } else if (demand.unseen > 0) {
    finding.say(
        "Later layers had not run. The whole step would take from {} to perhaps {}, and there is "
        "room for {}.",
        format_size(need), format_size(demand.cautious_peak()), format_size(shortfall.room_bytes));
  } else if (ratio(need, failures.balance.live() + failures.request) > 1 + tuning::kSizeTolerance) {
    finding.say("{} would take about {}, and there is room for {}.",
                is_loading ? "Loading it all" : "The whole step", format_size(need),
                format_size(shortfall.room_bytes));
  }
}

std::string wanted_by(const Oom& oom) {
  if (oom.is_context()) return "a context";
  const trace::Records& records = *oom.process->records;
  const std::string thing =
      memory_wanted_by(records.strings[records.stacks[oom.failures->stack].api]);
  const std::string size = format_size(oom.failures->request);
  return !oom.is_sized() ? thing : thing == "a graph" ? fmt::format("a graph's {}", size) : size;
}

std::string summary_of(const Shortfall& shortfall, const Finding& finding) {
  const Oom& oom = shortfall.oom;
  const std::string stage = format_stage(shortfall.holdings.stage);
  const bool has_miss = shortfall.missed_bytes > 0 && oom.saw_device && !oom.is_context();
  return fmt::format("{} {}{}: {} did not fit{} ({})",
                     oom.is_problem() ? "Out of" : "Handled running out of",
                     oom.is_host() ? "pinned host memory" : "memory" + finding.where(),
                     stage.empty() ? "" : " " + stage, wanted_by(oom),
                     has_miss ? ", by " + format_size(shortfall.missed_bytes) : "", finding.cause);
}

std::string describe_outcome(const Oom& oom) {
  if (oom.outcome == Outcome::kGaveUp)
    return "The process exited with 0, but did no more work on a GPU.";
  if (oom.outcome == Outcome::kExpected)
    return "The job caught it and exited with 0, as a test, a probe or a search for a size does.";
  if (oom.outcome == Outcome::kSurvived)
    return "The job went on, as after a search for a batch size or an algorithm.";
  return fmt::format("The job went on, but this line failed {} through the run.",
                     format_count(oom.failures->count - oom.failures->recovered, "time"));
}

std::string fix_of(const OomCause& cause) {
  if (cause.remedies.empty()) return cause.fix;
  // A tensor larger than the GPU often comes from a broadcast that nobody meant.
  return (cause.name == std::string_view("too-large") ? "check the tensor's shape. If it is right, "
                                                      : "") +
         format_remedies(cause.remedies);
}

Finding describe(const Analysis& analysis, const std::vector<Oom>& ooms) {
  const Job& job = analysis.job;
  Oom worst = *std::ranges::min_element(ooms, {}, &Oom::outcome);
  const Severity shared_severity = severity_of(worst);
  const Shortfall shortfall(worst, analysis.leaks, *job.code);
  // No search for a size needs gradients that the job has turned off elsewhere.
  if (worst.outcome == Outcome::kSurvived && shortfall.habits.has_no_backward &&
      shortfall.habits.others_have_no_gradients)
    worst.outcome = Outcome::kRecurring;
  Finding finding{.severity = severity_of(worst)};
  finding.blame_stack(*worst.process, worst.failures->stack);
  for (const Oom& oom : ooms) {
    if (severity_of(oom) != shared_severity) continue;
    if (std::ranges::count(finding.processes, oom.process) == 0)
      finding.bytes += oom.failures->request;
    finding.add_process(*oom.process, oom.device());
  }
  finding.add_figure("request_bytes", worst.failures->request);

  OomCause cause = classify_cause(analysis, shortfall);
  finding.cause = cause.name;
  finding.scope = shortfall.holdings.stage.scope;
  finding.keeper = cause.keeper;
  finding.fix = (worst.is_problem() ? "" : "if it is not meant, ") + fix_of(cause);
  finding.explanation = {request_of(shortfall), held_rows(shortfall), std::move(cause.remedies)};
  finding.add_other_sites("Took the memory", cause.sites);
  finding.summary = summary_of(shortfall, finding);
  if (job.processes.size() > 1) finding.summary += ", in " + format_processes(finding.processes);
  finding.details.push_back(std::move(cause.reason));
  if (!worst.is_host()) add_occupants(job, worst, finding);
  if (worst.gpu().total_bytes > 0) add_need(shortfall, finding);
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
