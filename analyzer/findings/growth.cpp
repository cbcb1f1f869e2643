// growth: a stack's live bytes keep rising.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analyzer/findings/finding.h"
#include "analyzer/findings/groups.h"
#include "analyzer/findings/merge.h"
#include "analyzer/findings/sawtooth.h"
#include "analyzer/model/climb.h"
#include "analyzer/model/loop.h"
#include "analyzer/model/numbers.h"
#include "analyzer/model/wording.h"
#include "analyzer/trace/text.h"

namespace vramtrace {

namespace {

using ledger::less_or_zero;

constexpr uint64_t kWarningBytes = 64 * kMebibyte;
constexpr uint64_t kWarningRises = 10;
// A communicator is large and made on purpose, so fewer of them make the case.
constexpr uint64_t kWarningRisesOfNccl = 6;
constexpr size_t kMaxNotes = 3;
// A forecast beyond both of these is further off than any run is likely to go.
constexpr double kFarSteps = 1e6;
constexpr double kFarWindows = 100;

// The climbs that one cause explains, in one process on one GPU. The first is the one to blame.
struct Leak {
  const Process* process = nullptr;
  std::vector<Climb> climbs;
  uint64_t bytes = 0;

  const Climb& lead() const { return climbs.front(); }
  const GpuUse* use() const { return process->use_of(lead().holder->device); }
  Gpu gpu() const { return process->gpu(lead().holder->device); }

  // A stack that serves every layer rises many times a step. One that serves a single layer does
  // not.
  uint64_t steps() const {
    uint64_t fewest = lead().cycles;
    for (const Climb& climb : climbs) {
      if (is_concurrent(climb, lead()) && climb.cycles >= kWarningRises) {
        fewest = std::min(fewest, climb.cycles);
      }
    }
    return fewest;
  }

  static bool is_concurrent(const Climb& one, const Climb& other) {
    const uint64_t start = std::min(one.rise.start.clock, other.rise.start.clock);
    const uint64_t apart = std::max(one.rise.start.clock, other.rise.start.clock) - start;
    return one.holder->device == other.holder->device && one.fate == other.fate &&
           apart <= (std::max(one.rise.end.clock, other.rise.end.clock) - start) / 5;
  }
};

// All that a model call leaves behind has one cause, whichever of its lines allocated it.
std::vector<Leak> leaks_by_line(const Process& process) {
  const auto key_of = [](const Climb& climb) {
    const Blame& blame = *climb.blame;
    return std::tuple(blame.model_call != nullptr ? blame.model_call : blame.site,
                      climb.holder->device, climb.fate);
  };
  std::vector<Leak> leaks;
  for (std::vector<Climb>& climbs : group_by(climbs_of(process), key_of)) {
    // Of a line's input and the model's activations, the second says more about the cause.
    const auto in_model = std::ranges::find_if(climbs, [&](const Climb& climb) {
      return climb.blame->model_call != nullptr &&
             climb.rise.bytes >= climbs.front().rise.bytes / 4;
    });
    if (in_model != climbs.end()) std::iter_swap(climbs.begin(), in_model);
    Leak& leak = leaks.emplace_back(Leak{&process, std::move(climbs)});
    for (const Climb& climb : leak.climbs) leak.bytes += climb.rise.bytes;
  }
  std::ranges::stable_sort(leaks, std::greater(), &Leak::bytes);
  return leaks;
}

// A graph that is kept also keeps the model's input, and what the loss saved: these rise with the
// model's own lines, step for step.
bool is_kept_with(const Leak& model, const Leak& other) {
  const uint64_t steps = model.steps();
  const uint64_t apart = std::max(steps, other.steps()) - std::min(steps, other.steps());
  return model.lead().blame->model_call != nullptr && model.bytes >= other.bytes / 4 &&
         other.lead().holder->memory == model.lead().holder->memory &&
         Leak::is_concurrent(model.lead(), other.lead()) && apart <= steps / 8 + 1;
}

std::vector<Leak> leaks_of(const Process& process) {
  std::vector<Leak> leaks = leaks_by_line(process);
  for (Leak& model : leaks) {
    for (Leak& other : leaks) {
      if (&other == &model || model.climbs.empty() || other.climbs.empty()) continue;
      if (!is_kept_with(model, other)) continue;
      model.bytes += other.bytes;
      model.climbs.insert(model.climbs.end(), other.climbs.begin(), other.climbs.end());
      other.climbs.clear();
    }
  }
  std::erase_if(leaks, [](const Leak& leak) { return leak.climbs.empty(); });
  return leaks;
}

bool ran_out(const Leak& leak) {
  return std::ranges::any_of(leak.process->state().failures, [&](const ledger::Failures& failures) {
    return failures.device == leak.lead().holder->device && failures.memory != Memory::kCache &&
           !failures.last_recovered && failures.last.clock >= leak.lead().rise.middle();
  });
}

Severity severity_of(const Leak& leak) {
  const Climb& lead = leak.lead();
  const uint64_t least_rises = lead.blame->library == "NCCL" ? kWarningRisesOfNccl : kWarningRises;
  if (leak.bytes < kWarningBytes || lead.rise.rises < least_rises) return Severity::kNote;
  const uint64_t capacity = leak.gpu().total_bytes;
  if (ran_out(leak) && leak.bytes >= capacity / 10) return Severity::kError;
  if (lead.may_be_meant()) return Severity::kNote;
  return capacity > 0 && leak.bytes >= capacity / 4 ? Severity::kError : Severity::kWarning;
}

std::string fix_for(const Leak& leak) {
  const Climb& lead = leak.lead();
  const Blame& blame = *lead.blame;
  if (blame.library == "NCCL") {
    return "each process group gets a communicator with buffers of its own. Create the group once "
           "and reuse it, or destroy it (dist.destroy_process_group(group), ncclCommDestroy)";
  }
  if (lead.holder->memory == Memory::kPinned && blame.library == "PyTorch") {
    return "find what keeps these pinned tensors, such as a list of batches or of copies made with "
           "non_blocking=True. Keep an ordinary copy instead, or reuse one pinned buffer";
  }
  const bool is_tensor = lead.holder->memory == Memory::kTensor || blame.library == "PyTorch";
  if (!is_tensor && !blame.library.empty()) {
    return fmt::format(
        "{} takes this memory for each handle, plan or object made here. Make one "
        "and reuse it, or destroy each after use",
        blame.library);
  }
  if (!is_tensor) {
    const char* release = lead.holder->memory == Memory::kPooled   ? "cudaFreeAsync"
                          : contains(blame.api, "Register")        ? "cudaHostUnregister"
                          : lead.holder->memory == Memory::kPinned ? "cudaFreeHost"
                          : contains(blame.api, "Array")           ? "cudaFreeArray"
                          : blame.api == "cuMemCreate"             ? "cuMemUnmap and cuMemRelease"
                          : blame.api.starts_with("cuMem")         ? "cuMemFree"
                                                                   : "cudaFree";
    return fmt::format(
        "call {} on every path before the pointer is lost or overwritten, or "
        "allocate once outside the loop",
        release);
  }
  if (blame.basis == Blame::Basis::kBackward) {
    return "find what keeps these gradients: a hook that stores its argument, retain_grad(), or "
           "backward(create_graph=True). Store grad.norm().item() or grad.cpu() instead";
  }
  if (lead.rise.blocks < kWarningRises / 2) {
    return "one tensor is rebuilt larger at each step, as by torch.cat. Keep its parts on the CPU "
           "(.cpu()), or drop the old ones";
  }
  if (blame.model_call != nullptr) {
    return "find what keeps this call's result or the loss made from it: a list, a running total "
           "or a hook. Keep loss.item() or output.detach().cpu() instead, and evaluate under "
           "torch.no_grad(). A slice keeps all of its tensor";
  }
  return "find what keeps these tensors: a list, a dict, a cache with no limit or a reference "
         "cycle. Keep .item() or .detach().cpu() instead, or drop old entries";
}

// The job's own steps, of which an epoch's leak rises in only a few.
uint64_t steps_of(const Leak& leak) {
  const uint64_t turns = std::max<uint64_t>(leak.steps(), 2);
  const Rise& rise = leak.lead().rise;
  const std::optional<Loop> loop = Loops(*leak.process).within({rise.start, rise.end});
  if (!loop) return turns;
  // Only backward() tells a step from a layer, or from a line that allocates a few times in each.
  const bool trains = loop->sign == Loop::Sign::kBackward;
  if (!trains && leak.lead().blame->model_call != nullptr) return turns;
  const uint64_t per_turn = loop->marker.holder == leak.lead().holder ? 16 : 4;
  const uint64_t alike = trains ? turns + 1 : per_turn * turns;
  // A count within a window can be one short at either end.
  if (loop->steps + 2 >= turns && loop->steps <= alike) return turns;
  // The window runs from the first rise to the last, and so lacks one turn.
  return loop->steps + (loop->steps + turns / 2) / (turns - 1);
}

const char* fate_in_words(const Climb& climb) {
  if (climb.fate == Climb::Fate::kFreed) return "was then freed";
  if (climb.end != Climb::End::kJob) return "was still growing when its loop ended";
  return climb.fate == Climb::Fate::kHeld ? "was still growing at the end"
                                          : "was still growing when the job began to clean up";
}

// A forecast is good to two digits at best.
std::string format_steps_left(double number) {
  double unit = 1;
  while (number >= 100 * unit) unit *= 10;
  number = std::round(number / unit) * unit;
  if (number >= 1e6) return fmt::format("{:g} million more steps", number / 1e6);
  return format_count(to_count(number), "more step");
}

// Adds the rate, the window and the time until the GPU is full. Returns the summary's ending.
std::string add_forecast(const Leak& leak, Finding& finding) {
  const Climb& lead = leak.lead();
  const uint64_t steps = steps_of(leak);
  const uint64_t window_ns = less_or_zero(lead.rise.end.time_ns, lead.rise.start.time_ns);
  const auto bytes = static_cast<double>(leak.bytes);
  finding.figures["bytes_per_step"] = bytes / static_cast<double>(steps);
  finding.figures["steps"] = static_cast<double>(steps);
  finding.figures["window_seconds"] = static_cast<double>(window_ns) / 1e9;
  finding.details.push_back(fmt::format("It rose by {} over {} steps and {}, and {}.",
                                        format_size(leak.bytes), steps, format_duration(window_ns),
                                        fate_in_words(lead)));
  if (steps >= 2 * leak.steps() && leak.steps() > 0) {
    finding.details.push_back(fmt::format("That is {} every {} steps.",
                                          format_size(leak.bytes / leak.steps()),
                                          (steps + leak.steps() / 2) / leak.steps()));
  }
  if (ran_out(leak)) return ", until it ran out";
  if (leak.use() == nullptr || leak.gpu().total_bytes == 0 || leak.bytes == 0 ||
      lead.may_be_meant()) {
    return {};
  }
  // What the cache holds idle at the peak can still take new tensors.
  const Account& peak = leak.use()->peak;
  const auto sampled = leak.process->state().devices[lead.holder->device].device_bytes;
  const uint64_t used =
      less_or_zero(std::max(peak.total_bytes(), sampled.value_or(0)), peak.cached_bytes);
  const double windows_left =
      static_cast<double>(less_or_zero(leak.gpu().total_bytes, used)) / bytes;
  const double full_ns = std::min(windows_left * static_cast<double>(window_ns), 1e18);
  finding.figures["seconds_until_full"] = full_ns / 1e9;
  const double steps_left = windows_left * static_cast<double>(steps);
  finding.figures["steps_until_full"] = steps_left;
  if (steps_left > kFarSteps && windows_left > kFarWindows) return {};
  finding.details.push_back(
      fmt::format("At this rate the GPU is full after about {}.", format_steps_left(steps_left)));
  // A simulated GPU does its work in no time.
  if (leak.process->identity().simulated) return {};
  return fmt::format(", full in about {}", format_duration(to_count(full_ns)));
}

Finding describe(const std::vector<Leak>& leaks) {
  const Leak& worst = *std::ranges::min_element(leaks, {}, [](const Leak& leak) {
    return std::pair(severity_of(leak), UINT64_MAX - leak.bytes);
  });
  const Climb& lead = worst.lead();
  Finding finding{.severity = severity_of(worst), .other_sites_label = "Grows with it"};
  finding.blame_stack(*worst.process, lead.holder->stack);
  for (const Leak& leak : leaks) {
    finding.add_process(*leak.process);
    if (leak.lead().holder->device != ledger::kHost) finding.gpus.insert(leak.gpu().index);
    finding.bytes += leak.bytes;
  }
  finding.add_other_site(lead.blame->model_call);
  for (const Climb& climb : worst.climbs) finding.add_other_site(climb.blame->site);

  const bool is_tensor = lead.holder->memory == Memory::kTensor;
  finding.site_remark = is_tensor ? "allocated here, kept elsewhere" : "allocated here, not freed";
  const bool is_pinned = lead.holder->device == ledger::kHost;
  const std::string owner = is_pinned ? std::string("Pinned host memory")
                            : is_tensor || lead.blame->library.empty()
                                ? std::string("Memory")
                                : fmt::format("{}'s memory", lead.blame->library);
  const std::string ending = add_forecast(worst, finding);
  finding.summary =
      fmt::format("{} {} by {} a step{}{}", owner, lead.may_be_meant() ? "grew" : "grows",
                  format_size(to_count(finding.figures["bytes_per_step"])),
                  is_pinned ? "" : " on " + format_numbered("GPU", finding.gpus), ending);
  if (finding.severity == Severity::kWarning && is_tensor) {
    finding.details.emplace_back("A buffer with a fixed limit looks the same until it is full.");
  }
  finding.fix = fix_for(worst);
  return finding;
}

}  // namespace

Findings find_growth(const Job& job, const FindOptions& /*options*/) {
  std::vector<Leak> leaks;
  for (const auto& process : job.processes) {
    for (Leak& leak : leaks_of(*process)) {
      const bool is_slight = leak.bytes < kWarningBytes;
      const bool is_doubtful = leak.lead().rise.rises < kWarningRises || leak.lead().may_be_meant();
      if (!is_slight || !is_doubtful) leaks.push_back(std::move(leak));
    }
  }
  Findings findings;
  for (const std::vector<Leak>& shared :
       group_by(std::move(leaks), [](const Leak& leak) { return leak.lead().blame->site; })) {
    findings.push_back(describe(shared));
  }
  for (Finding& sawtooth : find_sawteeth(job)) {
    // What survives each collection also raises the floor, and the collector explains both.
    std::erase_if(findings, [&](const Finding& finding) {
      if (finding.blame.site != sawtooth.blame.site) return false;
      sawtooth.severity = std::min(sawtooth.severity, finding.severity);
      return true;
    });
    findings.push_back(std::move(sawtooth));
  }
  const auto users = static_cast<size_t>(
      std::ranges::count_if(job.processes, [](auto& process) { return !process->gpus.empty(); }));
  for (Finding& finding : findings) {
    if (finding.processes.size() >= users) continue;
    finding.details.push_back(fmt::format("Only in {}.", format_processes(finding.processes)));
  }
  sort_worst_first(findings);
  cap_notes(findings, kMaxNotes);
  return findings;
}

}  // namespace vramtrace
