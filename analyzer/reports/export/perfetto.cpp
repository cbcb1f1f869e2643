// A timeline for ui.perfetto.dev: counters for each GPU's parts and largest lines, marks for what
// reached CUDA, and slices for waits and gaps.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/reports/export/export.h"
#include "analyzer/reports/export/perfetto_tracks.h"

namespace vramtrace {

namespace {

using TrackId = perfetto::Track;
using perfetto::Unit;

constexpr size_t kLineCounters = 8;
// Perfetto's page holds the whole trace in memory. Past this many events, counters are thinned.
constexpr uint64_t kWholeEvents = 1'000'000;
constexpr uint64_t kThinnedStretches = 100'000;
constexpr uint32_t kPidLimit = 1U << 22;  // Linux's.

// Of each stretch of time it writes the lowest, the highest and the last value, so no peak is lost.
class ThinnedCounter {
 public:
  ThinnedCounter(perfetto::Writer& writer, TrackId parent, std::string name, Unit unit,
                 uint64_t stretch_ns)
      : writer_(&writer),
        parent_(parent),
        name_(std::move(name)),
        unit_(unit),
        stretch_ns_(stretch_ns) {}

  uint64_t value() const { return last_.value; }

  void set(uint64_t time_ns, uint64_t value) {
    if (value == last_.value && (last_.order != 0 || unit_ == Unit::kBytes)) return;
    if (stretch_ns_ == 0 || time_ns / stretch_ns_ != last_.time_ns / stretch_ns_) flush();
    last_ = {last_.order + 1, time_ns, value};
    if (!pending_ || value < lowest_.value) lowest_ = last_;
    if (!pending_ || value > highest_.value) highest_ = last_;
    pending_ = true;
  }

  void flush() {
    if (!pending_) return;
    pending_ = false;
    if (track_ == 0) track_ = writer_->add_counter(parent_, name_, unit_);
    const auto [first, second] = std::minmax(lowest_, highest_);
    uint64_t written = 0;
    for (const Reading& reading : {first, second, last_}) {
      if (reading.order != written) writer_->count(track_, reading.time_ns, reading.value);
      written = reading.order;
    }
  }

 private:
  struct Reading {
    uint64_t order = 0;
    uint64_t time_ns = 0;
    uint64_t value = 0;

    bool operator<(const Reading& other) const { return order < other.order; }
  };

  perfetto::Writer* writer_;
  TrackId parent_;
  std::string name_;
  Unit unit_;
  uint64_t stretch_ns_;
  TrackId track_ = 0;  // A counter that never moves gets none.
  Reading lowest_;
  Reading highest_;
  Reading last_;
  bool pending_ = false;
};

class PerfettoProcess : public Listener {
 public:
  PerfettoProcess(perfetto::Writer& writer, const Export& task, const Process& process,
                  uint32_t pid)
      : writer_(writer),
        process_(process),
        root_(writer.add_process(pid,
                                 !process.rank && process.is_named_with_host
                                     ? process.label()
                                     : fmt::format("{} on {}", process.label(), process.host()),
                                 process.shown_command)),
        offset_ns_(task.job.time_of(process, 0)),
        now_ns_(std::max(offset_ns_, task.from_ns)) {
    const auto whole = static_cast<double>(process.duration_ns());
    const uint64_t shown_ns =
        less_or_zero(std::min(task.to_ns, offset_ns_ + process.duration_ns()), now_ns_);
    const size_t share = kWholeEvents / task.processes.size();
    if (static_cast<double>(process.state().events) * static_cast<double>(shown_ns) >
        static_cast<double>(share) * whole) {
      stretch_ns_ = shown_ns / std::max<uint64_t>(1000, kThinnedStretches / task.processes.size());
    }
    for (const GpuUse& use : process.gpus) add_line_counters(use.gpu.ordinal, use.peak);
    add_line_counters(ledger::kHost, process.pinned_peak);
  }

  void note(const std::string& text) { writer_.instant(track("Notes"), now_ns_, text, {}); }

  void resume(uint64_t time_ns, uint64_t dropped, std::span<const Event> held,
              const ledger::State& state) override {
    if (dropped > 0) {
      writer_.slice(track("Notes"), now_ns_, time_ns, format_count(dropped, "dropped event"), {});
    }
    for (size_t device = 0; device < state.devices.size(); ++device) {
      // The ledger's coarse timeline stands in for the dropped events.
      for (const ledger::Point& point : state.devices[device].timeline.points) {
        const uint64_t then = offset_ns_ + point.time_ns;
        if (then > now_ns_ && then < time_ns) show_balance(device, then, point.peak);
      }
      if (!state.devices[device].timeline.points.empty())
        show_balance(device, time_ns, state.devices[device].now);
    }
    std::map<ThinnedCounter*, uint64_t> bytes;
    for (const auto& [line, counter] : lines_) bytes[counter] = 0;
    for (const Event& block : held) {
      if (ThinnedCounter* line = line_of(block, block.stack)) bytes[line] += block.amount;
    }
    for (const auto& [line, sum] : bytes) line->set(time_ns, sum);
    now_ns_ = time_ns;
  }

  void hear(const Event& event, uint32_t owner, const ledger::State& state) override {
    now_ns_ = event.time_ns;
    const uint16_t device = ledger_device_of(event);
    switch (event.op) {
      case Op::kAlloc:
      case Op::kFree:
        change_block(event, owner);
        break;
      case Op::kFail:
        return mark(event, fmt::format("out of memory: {} of {}", format_size(event.amount),
                                       kind_of(event)));
      case Op::kContextOpen:
      case Op::kContextClose:
        mark(event, event.op == Op::kContextOpen ? "context opened" : "context closed");
        break;
      case Op::kSelect:
        return mark(event, "chosen");
      case Op::kWait:
        return span(event, waits_of(event.thread), "wait");
      case Op::kGap:
        return span(event, track(name_of(device) + " gets no work"), "gap until");
      case Op::kWorkCount:
        // A second with no work has no event, so a rate would never fall to zero.
        if (event.detail >= ledger::kCountedKinds) return;
        return counter(device, fmt::format("{} calls so far", kind_of(event)), Unit::kCount)
            .set(now_ns_, state.devices[device].work[event.detail].counted);
      case Op::kSample:
        if (event.metric() == Metric::kDeviceBytes) {
          counter(device, "used by all processes", Unit::kBytes).set(now_ns_, event.amount);
        } else if (event.metric() == Metric::kUtilisation) {
          counter(device, "utilisation (%)", Unit::kNone).set(now_ns_, event.amount);
        }
        break;
      case Op::kShutdown:
        return note("the job is over, and clean-up starts");
      case Op::kUse:
      case Op::kMark:
      case Op::kAdopt:
      case Op::kHandlesRise:
      case Op::kHandlesFall:
      case Op::kEvict:
      case Op::kRestore:
        return;
    }
    show_balance(device, now_ns_, state.devices[device].now);
  }

  void finish() {
    for (auto& [name, one] : counters_) one.flush();
  }

 private:
  std::string name_of(uint16_t device) const {
    return device == ledger::kHost ? "Pinned host memory"
                                   : fmt::format("GPU {}", process_.gpu(device).index);
  }

  TrackId track(const std::string& name) {
    TrackId& known = tracks_[name];
    return known != 0 ? known : known = writer_.add_track(root_, name);
  }

  // Two threads' waits may overlap, which slices on one track must not.
  TrackId waits_of(uint32_t thread) {
    TrackId& known = waits_[thread];
    return known != 0 ? known : known = writer_.add_track(root_, "Waits for a GPU");
  }

  ThinnedCounter& counter(uint16_t device, const std::string& what, Unit unit) {
    const std::string name = fmt::format("{} {}", name_of(device), what);
    return counters_.try_emplace(name, writer_, root_, name, unit, stretch_ns_).first->second;
  }

  void add_line_counters(uint16_t device, const Account& peak) {
    for (const AccountLine& line :
         std::span(peak.lines).first(std::min(peak.lines.size(), kLineCounters))) {
      const Site* site = line.blame->site;
      lines_[{device, site}] = &counter(device, "held by " + format_place(site), Unit::kBytes);
    }
  }

  ThinnedCounter* line_of(const Event& block, uint32_t owner) {
    if (block.memory() == Memory::kCache) return nullptr;
    const auto found = lines_.find({ledger_device_of(block), process_.stacks.site(owner)});
    return found != lines_.end() ? found->second : nullptr;
  }

  void show_balance(uint16_t device, uint64_t time_ns, const ledger::Balance& balance) {
    static constexpr std::array kParts = {"total",  "tensors", "cached",
                                          "direct", "context", "unattributed"};
    const std::array bytes = {balance.total(), balance.tensor,
                              balance.idle(),  balance.direct + balance.pooled,
                              balance.context, balance.unattributed.value_or(0)};
    std::vector<ThinnedCounter*>& parts = parts_.at(device);
    for (size_t at = 0; at < (device == ledger::kHost ? 1 : kParts.size()); ++at) {
      if (at == parts.size()) parts.push_back(&counter(device, kParts.at(at), Unit::kBytes));
      parts[at]->set(time_ns, bytes.at(at));
    }
  }

  void change_block(const Event& event, uint32_t owner) {
    const bool allocates = event.op == Op::kAlloc;
    if (ThinnedCounter* line = line_of(event, owner)) {
      line->set(now_ns_, allocates ? line->value() + event.amount
                                   : less_or_zero(line->value(), event.amount));
    }
    if (event.memory() == Memory::kTensor) return;
    mark(event, fmt::format("{} {} of {}", allocates ? "allocate" : "free",
                            format_size(event.amount), kind_of(event)));
  }

  perfetto::Arguments arguments_of(const Event& event) const {
    const Blame& blame = process_.stacks.blame(event.stack);
    if (blame.site == nullptr) return {};
    return {{"line", fmt::format("{}:{}", blame.site->file, blame.site->line)},
            {"function", blame.site->function},
            {"source", blame.site->quote()},
            {"via", blame.via != nullptr ? format_place(blame.via) : ""},
            {"api", blame.api}};
  }

  void mark(const Event& event, const std::string& name) {
    writer_.instant(track(name_of(ledger_device_of(event)) + " events"), now_ns_, name,
                    arguments_of(event));
  }

  // Such an event comes at the end of its time.
  void span(const Event& event, TrackId on, const char* what) {
    uint64_t& last_end_ns = slice_ends_[on];
    const uint64_t start_ns =
        std::max(last_end_ns, less_or_zero(now_ns_, uint64_t{event.duration_us} * 1000));
    writer_.slice(on, start_ns, now_ns_,
                  fmt::format("{} {}", what, format_place(process_.stacks.site(event.stack))),
                  arguments_of(event));
    last_end_ns = now_ns_;
  }

  perfetto::Writer& writer_;
  const Process& process_;
  TrackId root_;
  uint64_t offset_ns_;
  uint64_t now_ns_;
  uint64_t stretch_ns_ = 0;
  std::map<std::string, TrackId> tracks_;
  std::unordered_map<uint32_t, TrackId> waits_;
  std::unordered_map<TrackId, uint64_t> slice_ends_;
  std::map<std::string, ThinnedCounter> counters_;
  std::array<std::vector<ThinnedCounter*>, ledger::kHost + 1> parts_;
  std::map<std::pair<uint16_t, const Site*>, ThinnedCounter*> lines_;
};

}  // namespace

void export_perfetto(Export& task, OutputFile& file) {
  perfetto::Writer writer(file);
  std::set<uint32_t> pids;
  for (const Process* process : task.processes) {
    // Perfetto would merge two hosts' processes that have the same pid.
    uint32_t pid = process->identity().pid;
    if (!pids.insert(pid).second) pids.insert(pid = std::max(kPidLimit, *pids.rbegin() + 1));
    PerfettoProcess timeline(writer, task, *process, pid);
    if (process == task.processes.front()) {
      for (const std::string& note : task.notes) timeline.note(note);
    }
    task.play(*process, timeline);
    timeline.finish();
  }
}

}  // namespace vramtrace
