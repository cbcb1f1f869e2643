#include "analyzer/findings/oom/remedy_words.h"

#include <fmt/core.h>

#include <array>

#include "analyzer/base/strings.h"
#include "analyzer/blame/places.h"
#include "analyzer/findings/growth/keeper_words.h"
#include "analyzer/frameworks/settings.h"

namespace vramtrace {

namespace {

using Kind = Remedy::Kind;

// In the order of Remedy::Kind.
constexpr std::array kRemedyNames = {
    "free-stale",      "free-stale",        "no-grad",       "autocast-cache", "fused-optimizer",
    "limit-length",    "avoid-upcast",      "checkpointing", "smaller-batch",  "limit-length",
    "mixed-precision", "avoid-upcast",      "offload",       "in-parts",       "shard",
    "half-weights",    "smaller-optimizer", "train-fewer",   "quantize"};

class RemedyWords {
 public:
  RemedyWords(const Remedy& remedy, const Shortfall& shortfall)
      : remedy_(remedy), shortfall_(shortfall) {
    // The loss is outside the model's library, and backward() outside the model.
    for (const Use use : {Use::kActivations, Use::kWeights}) {
      const Held* held = shortfall.holdings.largest_of(use);
      if (held == nullptr || (use == Use::kWeights) != (remedy.kind >= Kind::kHalfWeights))
        continue;
      const Sites more = process_.stacks.sites(held->blame->stack);
      sites_.insert(sites_.end(), more.begin(), more.end());
    }
  }

  Advice advice() const {
    return {name_, text(), remedy_.frees_bytes, remedy_.is_enough,
            shortfall_.need.is_least() && remedy_.kind >= Kind::kNoGradients};
  }

 private:
  std::string setting_or(std::string plain) const {
    const std::string_view setting = setting_for(name_, sites_);
    return setting.empty() ? std::move(plain) : std::string(setting);
  }

  std::string subject_place() const {
    const Blame& blame = *remedy_.subject->blame;
    return format_place(remedy_.kind == Kind::kAvoidLibraryUpcast ? blame.library_line()
                                                                  : blame.site);
  }

  std::string text() const {
    switch (remedy_.kind) {
      case Kind::kFreeStale:
        return free_stale();
      case Kind::kFreeLoaded:
        return fmt::format(
            "at {}, load onto the CPU (map_location=\"cpu\"), and del the result once it has been "
            "copied",
            subject_place());
      case Kind::kNoGradients:
        return no_gradients();
      case Kind::kAutocastCache:
        return "pass cache_enabled=False to torch.autocast, which otherwise keeps a copy of every "
               "weight";
      case Kind::kFusedOptimizer:
        return "keep the optimizer from making a temporary for every weight at once: " +
               setting_or("pass it fused=True, or foreach=False");
      case Kind::kLimitOutlier:
        return fmt::format(
            "truncate or skip the longest inputs, or make batches by their number of tokens: this "
            "step's tensors are {:.0f} times their usual size",
            shortfall_.habits.times_usual);
      case Kind::kAvoidUpcast:
        return fmt::format(
            "at {}, do not convert all of the tensor to {}. Convert only the part that is used, or "
            "a chunk at a time",
            subject_place(), remedy_.subject->dtype().name);
      case Kind::kAvoidLibraryUpcast:
        return fmt::format("avoid the conversion to {} at {}: {}", remedy_.subject->dtype().name,
                           subject_place(),
                           setting_or("compute that part yourself, a chunk at a time"));
      case Kind::kCheckpointing:
        return "recompute activations in backward(): " + setting_or(checkpointing());
      case Kind::kSmallerBatch:
        return smaller_batch();
      case Kind::kShorterInput:
        return fmt::format(
            "the batch is 1, so cut the input to 1/{} of its size, or work on it in that many "
            "parts",
            remedy_.divisor);
      case Kind::kMixedPrecision:
        return "use mixed precision: " +
               setting_or("run the forward pass under torch.autocast(\"cuda\", torch.bfloat16)");
      case Kind::kOffloadData:
        return fmt::format(
            "at {}, keep the data on the CPU and move one batch at a time{}", subject_place(),
            remedy_.subject->totals != nullptr ? ", or free it once the job is done with it" : "");
      case Kind::kInParts:
        return fmt::format(
            "at {}, compute the result a part at a time, and keep only what is needed of each",
            subject_place());
      case Kind::kShard:
        return "divide the weights and their state between the ranks: " +
               setting_or("torch.distributed.fsdp.fully_shard in place of DistributedDataParallel");
      case Kind::kHalfWeights:
        return "keep the weights in bfloat16: " + setting_or(
                                                      "build the model in that dtype, or call "
                                                      "model.bfloat16() before it goes to the GPU");
      case Kind::kSmallerOptimizer:
        return "use an optimizer with little state: " +
               setting_or("torch.optim.Adafactor(..., foreach=False), or SGD with no momentum");
      case Kind::kTrainFewer:
        return "train few of the weights: freeze the rest with requires_grad_(False), or use LoRA";
      case Kind::kQuantize:
        return "keep the weights in 4 bits: " +
               setting_or("quantize them, as bitsandbytes and torchao do");
    }
    return {};
  }

  std::string free_stale() const {
    if (const std::optional<Keeper>& keeper = shortfall_.keeper) {
      const bool is_retry = keeper->steps.front()->type.ends_with("OutOfMemoryError");
      std::string fix = fix_for_keeper(*keeper, {.are_copies = true, .follows_failure = is_retry});
      if (!fix.empty()) return fix;
    }
    return fmt::format("drop what {} made in an earlier step or attempt before the next begins",
                       remedy_.subject != nullptr ? subject_place() : "the job");
  }

  std::string no_gradients() const {
    const Blame& blame = *shortfall_.holdings.request().blame;
    const Held* activation = shortfall_.holdings.largest_of(Use::kActivations);
    const Site* call = blame.model_call != nullptr ? blame.model_call
                       : activation != nullptr && activation->blame->model_call != nullptr
                           ? activation->blame->model_call
                           : blame.site;
    return fmt::format("no backward() follows, so run {} under torch.no_grad(){}",
                       format_place(call),
                       shortfall_.habits.others_have_no_gradients
                           ? " in that thread: each thread has its own gradient mode, and a new "
                             "one starts with gradients on"
                           : "");
  }

  std::string checkpointing() const {
    const LayerTree::Repeat& repeat = shortfall_.need.sizes.repeat;
    std::vector<std::string> names;
    names.reserve(repeat.lists.size());
    for (const uint32_t layer : repeat.lists)
      names.push_back(name_of_layer(*process_.records, layer));
    const std::string list = join(names, "` and `");
    return repeat.are_leaves ? fmt::format(
                                   "run the modules in `{}` in {} stretches, with "
                                   "torch.utils.checkpoint.checkpoint_sequential. No stretch may "
                                   "begin with a layer that has inplace=True",
                                   list, remedy_.divisor)
                             : fmt::format(
                                   "call each of the {} modules in `{}` through "
                                   "torch.utils.checkpoint.checkpoint",
                                   repeat.count, list);
  }

  std::string smaller_batch() const {
    const std::string how =
        setting_or(shortfall_.habits.trains() ? "accumulate gradients to make up for it" : "");
    return (remedy_.divisor == 2 ? "halve the batch"
                                 : fmt::format("cut the batch to 1/{}", remedy_.divisor)) +
           (how.empty() ? "" : " (" + how + ")");
  }

  const Remedy& remedy_;
  const Shortfall& shortfall_;
  const Process& process_ = *shortfall_.oom.process;
  const char* name_ = kRemedyNames.at(static_cast<size_t>(remedy_.kind));
  Sites sites_ = process_.stacks.sites(shortfall_.oom.failures->stack);
};

}  // namespace

Advice advice_for(const Remedy& remedy, const Shortfall& shortfall) {
  return RemedyWords(remedy, shortfall).advice();
}

}  // namespace vramtrace
