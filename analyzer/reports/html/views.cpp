#include "analyzer/reports/html/views.h"

#include <algorithm>
#include <set>

#include "analyzer/analyses/timelines/timeline.h"
#include "analyzer/reports/html/packing.h"

namespace vramtrace::html {

namespace {

// Reading a process again takes as long as it took at first, and ranks mostly look alike.
constexpr size_t kMaxReplays = 16;
constexpr size_t kMaxViewBytes = size_t{1} << 20;
constexpr uint64_t kLeastPinnedBytes = uint64_t{1} << 20;

std::vector<uint16_t> devices_of(const Process& process) {
  std::vector<uint16_t> devices;
  devices.reserve(process.gpus.size() + 1);
  for (const GpuUse& use : process.gpus) devices.push_back(use.gpu.ordinal);
  if (process.pinned_peak.direct_bytes >= kLeastPinnedBytes) devices.push_back(ledger::kHost);
  return devices;
}

// One process of each finding, then those with the highest peaks.
std::set<const Process*> choose_replays(const Report& report) {
  std::vector<const Process*> candidates;
  for (const auto& process : report.job.processes) {
    if (!process->gpus.empty()) candidates.push_back(process.get());
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const Process* process) {
    uint64_t most = 0;
    for (const GpuUse& use : process->gpus) most = std::max(most, use.peak.total_bytes());
    return most;
  });
  std::set<const Process*> chosen;
  if (!candidates.empty()) chosen.insert(candidates.front());
  for (const Finding& finding : report.findings) {
    if (chosen.size() < kMaxReplays && !finding.processes.empty()) {
      chosen.insert(finding.processes.front());
    }
  }
  for (const Process* process : candidates) {
    if (chosen.size() < kMaxReplays) chosen.insert(process);
  }
  return chosen;
}

class ViewMaker {
 public:
  ViewMaker(const Process& process, uint64_t job_start_ns, size_t budget, Tables& tables)
      : process_(process),
        offset_ns_(process.identity().start_unix_ns - job_start_ns),
        budget_(budget),
        tables_(tables) {}

  void fill(Timeline timeline, View& view) {
    const ledger::Device& device = process_.device(timeline.device);
    view.use = process_.use_of(timeline.device);
    view.peak_bytes = view.use != nullptr ? view.use->highest.bytes : device.peak.total();
    if (view.use != nullptr) {
      view.card = tables_.cards.number_of({view.use->gpu.name, view.use->gpu.total_bytes});
    }
    add_samples(timeline, view);
    add_columns(timeline, view);
    for (const TimeRange& range : timeline.lost) {
      view.lost.insert(view.lost.end(), {job_time(range.from_ns), job_time(range.to_ns)});
    }
    for (const ledger::Turn& step : timeline.steps) {
      view.steps.insert(view.steps.end(), {step.number, job_time(step.time_ns)});
    }
    add_utilisation(device.timeline, view);
    add_marks(timeline.device, view);
  }

 private:
  uint64_t job_time(uint64_t time_ns) const { return (offset_ns_ + time_ns) / 1000; }
  size_t site_of(uint32_t stack) { return tables_.site(process_.stacks.site(stack)); }

  void add_samples(Timeline& timeline, View& view) const {
    do {
      view.samples = pack_samples(timeline.samples, offset_ns_);
    } while (view.samples.size() > budget_ / 4 * 3 && thin(timeline));
    const auto index_of = [&](bool Sample::* flag) {
      return std::ranges::find_if(timeline.samples, flag) - timeline.samples.begin();
    };
    view.peak_sample = index_of(&Sample::is_peak);
    view.end_sample = index_of(&Sample::is_end);
    if (view.use != nullptr && view.use->at) view.chosen_sample = index_of(&Sample::is_chosen);
  }

  void add_columns(const Timeline& timeline, View& view) {
    for (const Column& column : timeline.columns) {
      Sites stack;
      if (column.kind == Column::Kind::kStack) {
        stack = process_.stacks.sites(process_.totals_of(column).stack);
      }
      view.columns.insert(view.columns.end(), {tables_.line(column.line), tables_.frame(stack),
                                               static_cast<size_t>(column.kind)});
    }
  }

  void add_utilisation(const ledger::Timeline& coarse, View& view) const {
    std::vector<const ledger::Point*> points;
    for (const ledger::Point& point : coarse.points) {
      if (point.utilisation_samples > 0) points.push_back(&point);
    }
    const size_t group = points.size() / std::max<size_t>(budget_ / 128, 1) + 1;
    uint64_t sum = 0;
    uint64_t count = 0;
    for (size_t at = 0; at < points.size(); ++at) {
      sum += points[at]->utilisation_sum;
      count += points[at]->utilisation_samples;
      if ((at + 1) % group != 0 && at + 1 < points.size()) continue;
      view.utilisation.insert(view.utilisation.end(), {job_time(points[at]->time_ns),
                                                       std::min<uint64_t>(sum / count, 100)});
      sum = count = 0;
    }
  }

  void add_marks(uint16_t device, View& view) {
    const size_t limit = std::clamp<size_t>(budget_ / 256, 2, 100);
    for (const trace::Context& context : process_.records->contexts) {
      if (context.device != device || view.marks.size() == limit) continue;
      view.marks.push_back(
          {Mark::Kind::kContext, job_time(context.time_ns), site_of(context.stack), context.bytes});
    }
    std::vector<const ledger::Failures*> failed;
    for (const ledger::Failures& failures : process_.state().failures) {
      if (failures.device == device) failed.push_back(&failures);
    }
    std::ranges::stable_sort(failed, {}, &ledger::Failures::last_recovered);
    failed.resize(std::min(failed.size(), limit));
    for (const ledger::Failures* failures : failed) {
      view.marks.push_back(
          {failures->last_recovered ? Mark::Kind::kRetriedFailure : Mark::Kind::kFailure,
           job_time(failures->last.time_ns), site_of(failures->stack), failures->request,
           failures->count});
    }
  }

  const Process& process_;
  uint64_t offset_ns_;
  size_t budget_;
  Tables& tables_;
};

void link_findings(const Report& report, View& view) {
  const Process* process = report.job.processes[view.process].get();
  for (size_t index = 0; index < report.findings.size(); ++index) {
    const Finding& finding = report.findings[index];
    if (std::ranges::find(finding.processes, process) == finding.processes.end()) continue;
    const bool is_own = std::ranges::find(finding.contexts, view.use) != finding.contexts.end();
    const bool on_gpu =
        view.use != nullptr ? finding.gpus.contains(view.use->gpu.index) : finding.gpus.empty();
    if (finding.contexts.empty() ? on_gpu : is_own) view.findings.push_back(index);
    view.is_stray |= is_own && finding.severity != Severity::kNote;
  }
}

}  // namespace

std::vector<View> make_views(const Report& report, size_t budget, Tables& tables) {
  const auto& processes = report.job.processes;
  const std::set<const Process*> replays = choose_replays(report);
  size_t replayed_views = 0;
  size_t other_views = 0;
  for (const auto& process : processes) {
    (replays.contains(process.get()) ? replayed_views : other_views) += devices_of(*process).size();
  }
  const size_t other_share = std::min(budget / 2 / std::max<size_t>(other_views, 1), budget / 64);
  const size_t replayed_share = std::min(
      (budget - other_share * other_views) / std::max<size_t>(replayed_views, 1), kMaxViewBytes);

  const uint64_t start_ns = report.job.start_unix_ns();
  std::vector<View> views;
  for (size_t index = 0; index < processes.size(); ++index) {
    const Process& process = *processes[index];
    const bool replayed = replays.contains(&process);
    const size_t share = replayed ? replayed_share : other_share;
    TimelineOptions options{.stretches = std::clamp<size_t>(share / 32, 4, 2048),
                            .stacks = std::clamp<size_t>(share / 128, 1, 400),
                            .replay = replayed};
    ViewMaker maker(process, start_ns, share, tables);
    for (Timeline& timeline : make_timelines(process, devices_of(process), options)) {
      View& view = views.emplace_back(View{.process = index, .replayed = replayed});
      maker.fill(std::move(timeline), view);
      link_findings(report, view);
    }
  }
  return views;
}

}  // namespace vramtrace::html
