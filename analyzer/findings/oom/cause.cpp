#include "analyzer/findings/oom/cause.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "analyzer/analyses/tuning.h"
#include "analyzer/base/strings.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/growth/advice.h"
#include "analyzer/findings/growth/hidden.h"
#include "analyzer/findings/oom/remedy_words.h"

namespace vramtrace {

namespace {

class Causes {
 public:
  Causes(const Analysis& analysis, const Shortfall& shortfall)
      : analysis_(analysis), shortfall_(shortfall) {}

  OomCause cause() const {
    if (oom_.is_host()) {
      return {"full", fmt::format("{} was pinned already.", format_size(failures_.balance.direct)),
              "pin less memory at once, or raise the job's limit on host memory"};
    }
    if (capacity_ == 0) return full();
    if (failures_.request > less_or_zero(capacity_, failures_.balance.context)) return too_large();
    if (shortfall_.is_capped) return capped();
    std::optional<OomCause> leak = growth();
    if (!leak) leak = hidden_growth();
    std::optional<OomCause> first = other_process();
    if (!first && !oom_.is_tensor()) first = held_by_cache();
    if (!first && !leak) first = fragmentation();
    if (!first && !leak) first = shared_with_host();
    if (!first) return leak ? *leak : full();
    if (!leak) return *first;
    // Of the two, the one that held more is the cause. Removing a last straw only puts it off.
    const uint64_t leaked = leak->remedies.front().frees_bytes;
    if (leaked >= (first->name == std::string_view("other-process") ? oom_.other_bytes : cached_))
      return *leak;
    first->reason += ' ' + leak->reason;
    first->keeper = leak->keeper;
    first->sites.insert(first->sites.begin(), leak->sites.begin(), leak->sites.end());
    return *first;
  }

 private:
  std::vector<Advice> remedies(bool grows = false) const {
    std::vector<Advice> all;
    if (capacity_ == 0 || !oom_.is_tensor()) return all;
    for (const Remedy& remedy : remedies_for(shortfall_, grows))
      all.push_back(advice_for(remedy, shortfall_));
    return all;
  }

  OomCause full() const {
    if (contains(process_.stacks.blame(failures_.stack).api, "SetLimit")) {
      return {"full", "The limit needs more than was free.",
              "ask for a lower limit. A stack is reserved for every thread that the GPU can hold "
              "at once"};
    }
    return {
        .name = "full",
        .reason = "The memory in use left too little room.",
        .fix = oom_.is_tensor()
                   ? "no change that this trace shows would free enough. Use a smaller model, more "
                     "GPUs or a larger one"
                   : "free what is no longer needed before this line, or work on the data in parts",
        .remedies = remedies()};
  }

  // What kept the request from memory that was there. The job's own remedies follow.
  OomCause with_remedy(OomCause cause, const char* name, uint64_t bytes) const {
    cause.remedies = remedies();
    if (!cause.remedies.empty() && !cause.remedies.front().is_enough) cause.remedies.clear();
    cause.remedies.insert(cause.remedies.begin(), {name, cause.fix, bytes});
    return cause;
  }

  const Site* site_of(const ledger::Holding& holding) const {
    return process_.stacks.site(process_.totals_of(holding).stack);
  }

  OomCause too_large() const {
    return {"too-large",
            fmt::format("Even when empty, this GPU has only {} MiB beside the context, and the "
                        "request is for {} MiB.",
                        less_or_zero(capacity_, failures_.balance.context) / kMebibyte,
                        needed_ / kMebibyte),
            oom_.is_tensor()
                ? "check the tensor's shape. If it is right, keep the data on the CPU and move "
                  "one batch at a time, or use a smaller batch or dtype"
                : "check the size for an overflow. If it is right, work on the data in parts",
            {},
            {},
            remedies()};
  }

  OomCause capped() const {
    OomCause cause = growth().value_or(
        OomCause{.name = "full", .fix = "hold less at once", .remedies = remedies()});
    cause.reason =
        "The GPU had room, but PyTorch refused without asking CUDA, as it does at the "
        "limit of set_per_process_memory_fraction." +
        (cause.reason.empty() ? "" : ' ' + cause.reason);
    cause.fix += "; or raise that fraction";
    if (!cause.remedies.empty()) cause.reason += " A higher fraction may do.";
    return cause;
  }

  std::optional<OomCause> other_process() const {
    const bool fits_alone = oom_.own_bytes + needed_ <= capacity_;
    // With no size to go by, the larger of the two is the likelier.
    if (!oom_.is_sized() && !oom_.is_context() &&
        oom_.other_bytes < std::max(cached_, scaled(capacity_, tuning::kScrapShare)))
      return std::nullopt;
    if (oom_.gpu().is_integrated && needed_ <= oom_.free_bytes()) return std::nullopt;
    if (oom_.other_bytes == 0) {
      if (oom_.saw_device || needed_ + 2 * driver_reserve(oom_.gpu()) > oom_.free_bytes()) {
        return std::nullopt;
      }
      return OomCause{"other-process",
                      "This process left room for it, so something out of sight held the rest.",
                      "look at nvidia-smi for other processes on this GPU"};
    }
    if (!fits_alone) return std::nullopt;
    uint64_t of_this_job = 0;
    Sites openers;
    for (const auto& [pid, bytes] : oom_.others_by_pid) {
      const Process* other = analysis_.job.find(process_, pid);
      if (other == nullptr) continue;
      for (const GpuUse& use : other->gpus) {
        if (!is_failed_gpu(*other, use)) continue;
        of_this_job += bytes;
        openers.push_back(other->stacks.site(stack_behind(use)));
      }
    }
    std::string fix = "keep this job's other processes off this GPU, or run fewer at once";
    if (of_this_job * 2 < oom_.other_bytes) {
      fix = oom_.is_owner_unknown && has_sibling_on_gpu()
                ? fix + "; if another job is there too, choose a free GPU"
                : "choose a free GPU with CUDA_VISIBLE_DEVICES, or wait for the other processes; "
                  "nvidia-smi shows whose they are";
    }
    return with_remedy(
        {"other-process", "It would have fitted without the other processes.", fix, openers},
        "free-gpu", oom_.other_bytes);
  }

  bool is_failed_gpu(const Process& other, const GpuUse& use) const {
    return other.gpu_key(use.gpu.ordinal) == process_.gpu_key(failures_.device);
  }

  // By the traces alone, for where NVML's pids are not the job's.
  bool has_sibling_on_gpu() const {
    const uint64_t failed_at = process_.identity().start_unix_ns + failures_.last.time_ns;
    return std::ranges::any_of(analysis_.job.processes, [&](const auto& other) {
      return other.get() != &process_ && other->identity().start_unix_ns <= failed_at &&
             !other->has_exited_before(failed_at) &&
             std::ranges::any_of(other->gpus,
                                 [&](const GpuUse& use) { return is_failed_gpu(*other, use); });
    });
  }

  std::optional<OomCause> shared_with_host() const {
    if (!oom_.gpu().is_integrated || needed_ > oom_.free_bytes()) return std::nullopt;
    OomCause cause = full();
    cause.reason =
        "This GPU shares the host's memory, and the host had the rest. Using less of that would do "
        "too.";
    return cause;
  }

  // On a real GPU a request can fail with a little more than its size free.
  bool cache_would_do() const {
    const uint64_t free = oom_.free_bytes();
    if (!oom_.is_sized()) return ratio(cached_, capacity_) >= tuning::kScrapShare;
    return failures_.request <= cached_ || (needed_ > free && needed_ <= free + cached_);
  }

  std::optional<OomCause> held_by_cache() const {
    if (oom_.is_context() || !cache_would_do()) return std::nullopt;
    OomCause cause{
        "held-by-cache",
        fmt::format("It would {}have fitted without the {} that lay unused in a cache, "
                    "which direct requests cannot use.",
                    oom_.is_sized() ? "" : "likely ", format_size(cached_)),
        process_.uses_pytorch()
            ? "call torch.cuda.empty_cache() before this line, or make this request "
              "before PyTorch's cache grows"
        : process_.has_own_pool()
            ? "make the job's pool smaller, or give its free part back to CUDA before this line"
            : "synchronise and call cudaMemPoolTrimTo before this line, or lower the "
              "pool's cudaMemPoolAttrReleaseThreshold"};
    for (const ledger::Holding& holding : failures_.snapshot.holdings) {
      const ledger::StackTotals& totals = process_.totals_of(holding);
      // What has woken up is in use.
      const bool has_woken =
          std::ranges::any_of(process_.state().calls, [&](const ledger::Calls& calls) {
            return calls.op == Op::kRestore && calls.stack == totals.stack;
          });
      if (totals.memory != Memory::kCache || has_woken) continue;
      cause.sites = {site_of(holding)};
      cause.reason += fmt::format(" The cache grew most at {}.", format_place(site_of(holding)));
      break;
    }
    return with_remedy(cause, "empty-cache", cached_);
  }

  // Only for a request that would have fitted with the rest of its step. One that is part of a leak
  // would not have kept fitting.
  std::optional<OomCause> fragmentation() const {
    if (!oom_.is_tensor() || ratio(cached_, oom_.own_bytes) < tuning::kScrapShare ||
        !cache_would_do() || shortfall_.need.demand.cautious_peak() > shortfall_.room_bytes)
      return std::nullopt;
    OomCause cause{"fragmentation",
                   "There was enough memory, free and cached, but not in one piece.",
                   "start the job with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"};
    if (!failures_.snapshot.largest_free_block) {
      cause.fix =
          "the cache cannot give this memory back, as when it belongs to a CUDA graph or "
          "a private pool. Release those, or share one pool between graphs";
      return with_remedy(cause, "release-pools", cached_);
    }
    const auto& segments = failures_.snapshot.segments;
    if (segments.empty() || ratio(segments.front().free_bytes, cached_) < tuning::kCauseShare)
      return with_remedy(cause, "expandable-segments", cached_);
    const ledger::PartlyUsedSegment& segment = segments.front();
    const Site* owner = site_of(segment.largest);
    cause.sites = {owner};
    cause.reason += fmt::format(
        " A block of {} from {} keeps a {} segment from going back to CUDA.",
        format_size(segment.largest.amount.bytes), format_place(owner), format_size(segment.bytes));
    // What a model's own call makes cannot be made earlier.
    if (owner != process_.stacks.site(failures_.stack) &&
        process_.stacks.phase(process_.totals_of(segment.largest).stack) == Phase::kNone)
      cause.fix += fmt::format(
          ", or allocate the block at {} before the large temporaries, or call "
          "torch.cuda.empty_cache() before it",
          format_place(owner));
    return with_remedy(cause, "expandable-segments", cached_);
  }

  std::optional<OomCause> growth() const {
    if (ratio(shortfall_.leaked_bytes, oom_.own_bytes) < tuning::kCauseShare) return left_behind();
    const Leak& lead = *shortfall_.leaks.front();
    const Site* site = lead.lead().blame->site;
    const std::string place = format_place(site);
    const std::string reason =
        lead.kind == Leak::Kind::kCopies
            ? fmt::format(
                  "This had fitted before, but {} of earlier copies from {} was still alive.",
                  format_size(lead.stale_bytes), place)
            : fmt::format("Memory had grown by {}, step by step, most of all at {}.",
                          format_size(shortfall_.leaked_bytes), place);
    const std::string where = lead.keeper ? "" : "at " + place + ", ";
    OomCause cause{"growth", reason,      where + fix_for_leak(lead),
                   {site},   lead.keeper, remedies(true)};
    if (cause.remedies.empty())
      cause.remedies = {{"free-stale", "", shortfall_.need.demand.earlier}};
    cause.remedies.front().text = cause.fix;
    if (lead.kind == Leak::Kind::kKeyValues) cause.remedies.front().name = "limit-length";
    return cause;
  }

  std::optional<OomCause> hidden_growth() const {
    for (const HiddenLeak& leak : analysis_.hidden_leaks) {
      const uint64_t bytes =
          oom_.is_owner_unknown && leak.is_certain ? oom_.other_bytes : leak.bytes;
      if (leak.process != &process_ || leak.device != oom_.device() ||
          ratio(bytes, oom_.own_bytes) < tuning::kCauseShare)
        continue;
      const std::string fix = fix_for_hidden_leak(leak);
      return OomCause{
          .name = "growth",
          .reason = oom_.is_owner_unknown
                        ? "What piles up here likely took the memory."
                        : fmt::format("Memory that no allocation explains had grown by {}.",
                                      format_size(bytes)),
          .fix = fix,
          .sites = {process_.stacks.site(leak.stack)},
          .remedies = {{"free-stale", fix, bytes}}};
    }
    return std::nullopt;
  }

  // One step's or one attempt's remains are no trend. They are the cause if it fits without them.
  std::optional<OomCause> left_behind() const {
    const Held* earlier = shortfall_.holdings.largest_of(Use::kEarlier);
    const std::vector<Remedy> all =
        oom_.is_tensor() ? remedies_for(shortfall_, false) : std::vector<Remedy>();
    if (all.empty() || all.front().kind != Remedy::Kind::kFreeStale || !all.front().is_enough ||
        ratio(all.front().frees_bytes, oom_.own_bytes) < tuning::kScrapShare)
      return std::nullopt;
    return OomCause{.name = "growth",
                    .reason = fmt::format("{} of earlier work was still alive, most of it from {}.",
                                          format_size(shortfall_.need.demand.earlier),
                                          format_place(earlier->blame->site)),
                    .sites = {earlier->blame->site},
                    .keeper = shortfall_.keeper,
                    .remedies = remedies()};
  }

  const Analysis& analysis_;
  const Shortfall& shortfall_;
  const Oom& oom_ = shortfall_.oom;
  const Process& process_ = *oom_.process;
  const ledger::Failures& failures_ = *oom_.failures;
  uint64_t capacity_ = oom_.gpu().total_bytes;
  uint64_t needed_ = shortfall_.needed_bytes;
  uint64_t cached_ = failures_.balance.idle();
};

}  // namespace

OomCause classify_cause(const Analysis& analysis, const Shortfall& shortfall) {
  return Causes(analysis, shortfall).cause();
}

}  // namespace vramtrace
