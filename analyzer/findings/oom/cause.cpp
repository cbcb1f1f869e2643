#include "analyzer/findings/oom/cause.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "analyzer/analyses/keepers.h"
#include "analyzer/analyses/tuning.h"
#include "analyzer/base/words.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/growth/advice.h"
#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/frameworks/calls.h"

namespace vramtrace {

namespace {

class Causes {
 public:
  Causes(const Analysis& analysis, const Oom& oom) : analysis_(analysis), oom_(oom) {}

  OomCause cause() const {
    if (oom_.is_host()) {
      return {"full", fmt::format("{} was pinned already.", format_size(failures_.balance.direct)),
              "pin less memory at once, or raise the job's limit on host memory"};
    }
    OomCause full{"full", "The memory in use left too little room.", way_to_hold_less()};
    if (capacity_ == 0) return full;
    if (failures_.request > less_or_zero(capacity_, failures_.balance.context)) return too_large();
    if (is_capped()) return capped();
    std::optional<OomCause> leak = growth();
    std::optional<OomCause> first = other_process();
    if (!first && !oom_.is_tensor()) first = held_by_cache();
    // A request that would fit today, but not after some more of a leak, is no fragmentation.
    if (!first && !leak && oom_.is_tensor() &&
        ratio(cached_, oom_.own_bytes) >= tuning::kScrapShare) {
      first = fragmentation();
    }
    if (!first) return leak.value_or(full);
    // The last straw comes first, but removing it would only put the failure off.
    if (leak) {
      first->reason += ' ' + leak->reason;
      first->fix = leak->fix;
      first->keeper = leak->keeper;
      first->sites.insert(first->sites.begin(), leak->sites.begin(), leak->sites.end());
    } else if (ratio(failures_.balance.total() - cached_, capacity_) >= 1 - tuning::kCauseShare) {
      first->fix = fmt::format("{}. That gains little, since the GPU was nearly full; {}",
                               first->fix, way_to_hold_less());
    }
    return *first;
  }

 private:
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
                : "check the size for an overflow. If it is right, work on the data in parts"};
  }

  // Under a memory fraction PyTorch refuses by itself, and never asks CUDA.
  bool is_capped() const {
    return failures_.memory == Memory::kTensor && needed_ <= oom_.free_bytes() &&
           process_.records->stacks[failures_.stack].api == 0 &&
           std::ranges::none_of(process_.state().failures, [&](const ledger::Failures& other) {
             return other.device == failures_.device && other.memory == Memory::kCache;
           });
  }

  OomCause capped() const {
    OomCause cause = growth().value_or(OomCause{"full", "", way_to_hold_less()});
    cause.reason =
        "The GPU had room, but PyTorch refused without asking CUDA, as it does at the "
        "limit of set_per_process_memory_fraction." +
        (cause.reason.empty() ? "" : ' ' + cause.reason);
    cause.fix += "; or raise that fraction";
    return cause;
  }

  std::optional<OomCause> other_process() const {
    const bool fits_alone = oom_.own_bytes + needed_ <= capacity_;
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
        if (other->gpu_key(use.gpu.ordinal) != process_.gpu_key(failures_.device)) continue;
        of_this_job += bytes;
        openers.push_back(other->stacks.site(stack_behind(use)));
      }
    }
    return OomCause{"other-process", "It would have fitted without the other processes.",
                    of_this_job * 2 >= oom_.other_bytes
                        ? "keep this job's other processes off this GPU, or run fewer at once"
                        : "choose a free GPU with CUDA_VISIBLE_DEVICES, or wait for the other "
                          "processes; nvidia-smi shows whose they are",
                    openers};
  }

  // On a real GPU a request can fail with a little more than its size free.
  bool cache_would_do() const {
    const uint64_t free = oom_.free_bytes();
    return failures_.request <= cached_ || (needed_ > free && needed_ <= free + cached_);
  }

  std::optional<OomCause> held_by_cache() const {
    if (oom_.is_context() || !cache_would_do()) return std::nullopt;
    OomCause cause{"held-by-cache",
                   fmt::format("It would have fitted without the {} that lay unused in a cache, "
                               "which direct requests cannot use.",
                               format_size(cached_)),
                   process_.uses_pytorch()
                       ? "call torch.cuda.empty_cache() before this line, or make this request "
                         "before PyTorch's cache grows"
                       : "synchronise and call cudaMemPoolTrimTo before this line, or lower the "
                         "pool's cudaMemPoolAttrReleaseThreshold"};
    for (const ledger::Holding& holding : failures_.snapshot.holdings) {
      if (process_.totals_of(holding).memory != Memory::kCache) continue;
      cause.sites = {site_of(holding)};
      cause.reason += fmt::format(" The cache grew most at {}.", format_place(site_of(holding)));
      break;
    }
    return cause;
  }

  std::optional<OomCause> fragmentation() const {
    if (!cache_would_do()) return std::nullopt;
    OomCause cause{"fragmentation",
                   "There was enough memory, free and cached, but not in one piece.",
                   "start the job with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"};
    if (!failures_.snapshot.largest_free_block) {
      cause.fix =
          "the cache cannot give this memory back, as when it belongs to a CUDA graph or "
          "a private pool. Release those, or share one pool between graphs";
    }
    const auto& segments = failures_.snapshot.segments;
    if (segments.empty() || ratio(segments.front().free_bytes, cached_) < tuning::kCauseShare)
      return cause;
    const ledger::PartlyUsedSegment& segment = segments.front();
    const Site* owner = site_of(segment.largest);
    cause.sites = {owner};
    cause.reason += fmt::format(
        " A block of {} from {} keeps a {} segment from going back to CUDA.",
        format_size(segment.largest.amount.bytes), format_place(owner), format_size(segment.bytes));
    cause.fix += fmt::format(
        ", or allocate the block at {} before the large temporaries, or call "
        "torch.cuda.empty_cache() before it",
        format_place(owner));
    return cause;
  }

  std::optional<OomCause> growth() const {
    uint64_t grown = 0;
    const Leak* lead = nullptr;
    for (const Leak& leak : analysis_.leaks) {
      if (leak.process != &process_ || leak.ending == Trend::Ending::kPreparation ||
          leak.lead().window().middle() > failures_.last.call_count)
        continue;
      const uint64_t held = held_by(leak);
      grown += held;
      if (lead == nullptr && held > 0) lead = &leak;
    }
    if (lead == nullptr || ratio(grown, oom_.own_bytes) < tuning::kCauseShare) return left_behind();
    const Site* site = lead->lead().blame->site;
    const std::string place = format_place(site);
    const std::string reason =
        lead->kind == Leak::Kind::kCopies
            ? fmt::format(
                  "This had fitted before, but {} of earlier copies from {} was still alive.",
                  format_size(lead->stale_bytes), place)
            : fmt::format("Memory had grown by {}, step by step, most of all at {}.",
                          format_size(grown), place);
    const std::string where = lead->keeper ? "" : "at " + place + ", ";
    return OomCause{"growth", reason, where + fix_for_leak(*lead), {site}, lead->keeper};
  }

  std::optional<OomCause> left_behind() const {
    const std::optional<Keeper> keeper = idle_keeper_at(process_, *analysis_.job.code, failures_);
    if (!keeper || ratio(keeper->bytes, oom_.own_bytes) < tuning::kCauseShare) return std::nullopt;
    const bool is_retry = keeper->steps.front()->type.ends_with("OutOfMemoryError");
    return OomCause{"growth",
                    fmt::format("{} of earlier work was still alive.", format_size(keeper->bytes)),
                    fix_for_keeper(*keeper, {.follows_failure = is_retry}),
                    {},
                    keeper};
  }

  uint64_t held_by(const Leak& leak) const {
    if (leak.device() != failures_.device) return 0;
    if (leak.ending == Trend::Ending::kRanOut && oom_.outcome <= Oom::Outcome::kGaveUp)
      return leak.bytes;
    uint64_t bytes = 0;
    for (const ledger::Holding& holding : failures_.snapshot.holdings) {
      const auto trend =
          std::ranges::find(leak.trends, &process_.totals_of(holding), &Trend::totals);
      if (trend != leak.trends.end()) bytes += std::min(holding.amount.bytes, trend->bytes);
    }
    return bytes;
  }

  const char* way_to_hold_less() const {
    if (!oom_.is_tensor()) {
      return "free what is no longer needed before this line, or work on the data in parts";
    }
    const Purpose& purpose = process_.stacks.blame(failures_.stack).purpose;
    const bool loads = purpose.phase == Phase::kLoading && purpose.role != Role::kOther;
    const bool sets_up_optimizer = purpose.role == Role::kOptimizerState ||
                                   process_.stacks.calls(failures_.stack, Call::kOptimizerSetUp);
    // Weights or an optimizer's state have fitted once already.
    if (sets_up_optimizer ? failures_.last.step > 1 : loads && failures_.last.model_calls > 0) {
      return "free what the earlier work still holds before this line: drop the last references to "
             "its models, optimizers and outputs, or move them to the CPU";
    }
    if (loads && !sets_up_optimizer) {
      return "the weights do not fit, whatever the batch: use a smaller dtype, load checkpoints "
             "with map_location=\"cpu\", or divide the model between GPUs";
    }
    if (sets_up_optimizer) {
      return "the optimizer's state does not fit: train fewer parameters, use an optimizer with "
             "less state, or shard it (ZeroRedundancyOptimizer, FSDP)";
    }
    return "hold less at once: use a smaller batch with gradient accumulation, mixed precision or "
           "activation checkpointing, and evaluate under torch.no_grad()";
  }

  const Analysis& analysis_;
  const Oom& oom_;
  const Process& process_ = *oom_.process;
  const ledger::Failures& failures_ = *oom_.failures;
  uint64_t capacity_ = oom_.gpu().total_bytes;
  uint64_t needed_ = oom_.is_context() ? tuning::kContextBytes
                                       : device_bytes_for(failures_.request, oom_.is_tensor());
  uint64_t cached_ = failures_.balance.idle();
};

}  // namespace

OomCause classify_cause(const Analysis& analysis, const Oom& oom) {
  return Causes(analysis, oom).cause();
}

}  // namespace vramtrace
