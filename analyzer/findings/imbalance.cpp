// imbalance: a process loads one of its GPUs far more than the others, or runs out beside an empty
// one.
#include <fmt/core.h>

#include <algorithm>
#include <cfloat>

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/source_search.h"
#include "analyzer/findings/detectors.h"
#include "analyzer/frameworks/calls.h"
#include "analyzer/frameworks/statements.h"

namespace vramtrace {

namespace {

uint64_t live_peak(const GpuUse& use) { return use.peak.live_bytes(); }

bool ran_data_parallel(const Process& process) {
  return process.has_activity(
      [&](auto& one) { return process.stacks.calls(one.stack, Call::kDataParallel); });
}

// The most that any process of the job had live there, for each GPU on which one had a context.
std::map<std::string, uint64_t> loads_by_gpu(const Job& job) {
  std::map<std::string, uint64_t> loads;
  for (const auto& process : job.processes) {
    for (const GpuUse& use : process->gpus) {
      uint64_t& load = loads[process->gpu_key(use.gpu.ordinal)];
      load = std::max(load, live_peak(use));
    }
  }
  return loads;
}

std::optional<Finding> beside_empty_gpus(const Analysis& analysis, const Oom& oom,
                                         const std::map<std::string, uint64_t>& loads) {
  const Process& process = *oom.process;
  std::set<uint32_t> empty;
  bool touched = false;
  for (const auto& [ordinal, seen] : process.records->gpus) {
    const uint32_t index = process.gpu(ordinal).index;
    const auto load = loads.find(process.gpu_key(ordinal));
    const uint64_t bytes = load != loads.end() ? load->second : 0;
    if (ordinal == oom.device() || !analysis.allows(index) ||
        ratio(bytes, seen.total_bytes + 1) > tuning::kEmptyShare)
      continue;
    empty.insert(index);
    touched |= bytes > 0;
  }
  if (empty.empty()) return std::nullopt;

  Finding finding{.severity = Severity::kWarning, .gpus = empty, .bytes = oom.failures->request};
  finding.gpus.insert(oom.gpu().index);
  finding.blame_stack(process, oom.failures->stack);
  const std::string unused = format_numbered("GPU", empty);
  finding.summary = fmt::format("GPU {} ran out while {} stayed {}", oom.gpu().index, unused,
                                touched ? "almost empty" : "empty");
  finding.say("This job {} {}.", touched ? "hardly used" : "did no work on", unused);
  const Site* wrapper = find_statement(*analysis.job.code, finding.stack, wraps_in_data_parallel);
  if (wrapper != nullptr || ran_data_parallel(process)) {
    finding.say(
        "DataParallel is no help: it copies the model to each GPU, pools no memory, and splits "
        "only the inputs of forward.");
    finding.add_other_sites("DataParallel", {wrapper});
  } else {
    finding.say("CUDA never moves a request to another GPU by itself.");
  }
  finding.fix = fmt::format("put part of the model or the data on {}, if that is allowed", unused);
  return finding;
}

// What a line holds on the heavy GPU beyond what it holds on the light one.
struct Excess {
  const Blame* blame = nullptr;
  uint64_t bytes = 0;
  uint64_t of_data = 0;  // The rest is the model's, which DataParallel must keep on one GPU.
};

std::vector<Excess> excess_lines(const Process& process, const GpuUse& heavy, const GpuUse& light) {
  std::map<const Site*, uint64_t> shares;
  for (const AccountLine& line : light.peak.lines) shares[line.blame->lines.first] += line.bytes;
  std::vector<Excess> lines;
  for (const AccountLine& line : heavy.peak.lines) {
    uint64_t& share = shares[line.blame->lines.first];
    Excess excess{line.blame, less_or_zero(line.bytes, share)};
    share = less_or_zero(share, line.bytes);
    if (ratio(excess.bytes, live_peak(heavy) - live_peak(light)) < tuning::kScrapShare) continue;
    for (const ledger::Holding& holding : line.holdings) {
      if (process.stacks.blame(process.totals_of(holding).stack).purpose.is_of_model()) continue;
      excess.of_data = std::min(excess.bytes, excess.of_data + holding.amount.bytes);
    }
    lines.push_back(excess);
  }
  return lines;
}

double fullness(const GpuUse& use) {
  return ratio(live_peak(use), std::max<uint64_t>(use.gpu.total_bytes, 1));
}

std::optional<Finding> uneven_load(const Process& process, std::vector<const GpuUse*> uses) {
  if (uses.size() < 2) return std::nullopt;
  std::ranges::stable_sort(uses, std::greater(), [](auto* use) { return live_peak(*use); });
  // The median of the others, so that one small last stage of a pipeline does not count.
  const GpuUse& heavy = *uses.front();
  const GpuUse& light = *uses[uses.size() / 2];
  const uint64_t excess = live_peak(heavy) - live_peak(light);
  // A larger GPU may well take more.
  const double times = std::min(ratio(live_peak(heavy), live_peak(light) + 1),
                                fullness(heavy) / std::max(fullness(light), DBL_MIN));
  if (excess < tuning::kWasteBytes || times < tuning::kUnevenRatio) return std::nullopt;

  Finding finding{.gpus = {heavy.gpu.index, light.gpu.index}, .bytes = excess};
  std::vector<Excess> lines = excess_lines(process, heavy, light);
  uint64_t of_data = 0;
  for (const Excess& line : lines) of_data += line.of_data;
  const bool is_data = ratio(of_data, excess) >= tuning::kDataShare;
  std::ranges::stable_sort(lines, std::greater(), is_data ? &Excess::of_data : &Excess::bytes);
  finding.blame_stack(process, lines.empty() ? stack_behind(heavy) : lines[0].blame->stack);
  finding.other_sites_label = fmt::format("Also loads GPU {}", heavy.gpu.index);
  for (const Excess& line : lines) finding.add_other_site(line.blame->site);
  finding.summary =
      fmt::format("GPU {} peaks at {} of live memory, and GPU {} at {}", heavy.gpu.index,
                  format_size(live_peak(heavy)), light.gpu.index, format_size(live_peak(light)));
  finding.add_figure("heavy_bytes", live_peak(heavy));
  finding.add_figure("light_bytes", live_peak(light));
  const bool is_tight = fullness(heavy) * 2 >= 1;
  if (ran_data_parallel(process)) {
    // The model's share is the price of DataParallel, and no fault while there is room.
    if (is_data || is_tight) finding.severity = Severity::kWarning;
    finding.say(
        "DataParallel splits only forward. Its outputs are gathered on one GPU, which also has "
        "the loss, the optimizer's state and all other tensors.");
    finding.fix = !is_data ? "use DistributedDataParallel, which loads every GPU alike"
                           : "compute the loss inside forward and return only that, and keep "
                             "data on the CPU; or use DistributedDataParallel";
  } else {
    if (is_tight && times >= tuning::kLopsidedRatio) finding.severity = Severity::kWarning;
    finding.say("The process works on both, and the fuller one sets its limit.");
    finding.fix =
        fmt::format("if it is not meant, move some layers or data to GPU {}", light.gpu.index);
  }
  return finding;
}

}  // namespace

Findings find_imbalance(const Analysis& analysis) {
  std::map<const Process*, std::vector<const GpuUse*>> working;
  for (const Placement& placement : analysis.placements) {
    if (placement.is_meant() && placement.workload.total > 0 && !placement.use->peak.lines.empty())
      working[placement.process].push_back(placement.use);
  }
  const std::map<std::string, uint64_t> loads = loads_by_gpu(analysis.job);
  Findings cases;
  for (const auto& process : analysis.job.processes) {
    std::optional<Finding> found;
    for (const Oom& oom : analysis.ooms) {
      if (found || oom.process != process.get() || !oom.is_problem() || oom.is_host()) continue;
      found = beside_empty_gpus(analysis, oom, loads);
    }
    if (!found) found = uneven_load(*process, working[process.get()]);
    if (found) cases.emplace_back(std::move(*found)).add_process(*process);
  }
  return merge_by_line(std::move(cases));
}

}  // namespace vramtrace
