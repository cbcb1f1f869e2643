#include "analyzer/analyses/fitting/remedies.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "analyzer/analyses/tuning.h"
#include "analyzer/frameworks/layers.h"
#include "analyzer/frameworks/operators.h"

namespace vramtrace {

namespace {

using Kind = Remedy::Kind;

struct Option {
  Remedy remedy;
  std::function<void(Demand&, Remedy&)> apply;
};

void scale_activations(Demand& demand, double share) {
  for (uint64_t* part : {&demand.saved, &demand.turn, &demand.recomputed, &demand.unseen})
    *part = scaled(*part, share);
}

// The remedies that apply, in the order of Remedy::Kind.
class Options {
 public:
  explicit Options(const Shortfall& shortfall) : shortfall_(shortfall) {}

  std::vector<Option> list(bool grows) {
    add_waste(grows);
    add_upcast();
    add_checkpointing();
    add_smaller_input();
    add_mixed_precision();
    add_data();
    add_lighter_model();
    std::ranges::stable_sort(options_, {}, [](const Option& option) { return option.remedy.kind; });
    return std::move(options_);
  }

 private:
  void add(Kind kind, const std::function<void(Demand&)>& change, const Held* subject = nullptr) {
    options_.push_back({{.kind = kind, .subject = subject},
                        [change](Demand& demand, Remedy& /*remedy*/) { change(demand); }});
  }

  bool has_any(Call call) const {
    return std::ranges::any_of(holdings_.all, [&](const Held& held) {
      return process_.stacks.calls(held.blame->stack, call);
    });
  }

  bool has_autocast() const {
    return (holdings_.request().flags & kAutocast) != 0 || whole_.autocast_copies > 0;
  }

  // Whether most of the bytes for that use are known to have elements of this size.
  bool is_mostly(Use use, uint8_t element_bytes) const {
    return 2 * holdings_.bytes_if([&](const Held& held) {
      return held.use == use && held.dtype().is_float && held.dtype().bytes == element_bytes;
    }) > holdings_.bytes_of(use);
  }

  void add_waste(bool grows) {
    // A model keeps its own caches on purpose.
    const bool is_models =
        shortfall_.keeper &&
        std::ranges::count(shortfall_.keeper->steps, Census::Sort::kModel, &Census::Node::sort) > 0;
    if (grows || !is_models)
      add(
          Kind::kFreeStale, [](Demand& demand) { demand.earlier = 0; },
          holdings_.largest_of(Use::kEarlier));
    add(
        Kind::kFreeLoaded, [](Demand& demand) { demand.loaded = 0; },
        holdings_.largest_of(Use::kLoaded));
    if (habits_.has_no_backward) {
      // An operator has its input and its result, and a residual connection keeps a third.
      add(Kind::kNoGradients, [sizes = sizes_](Demand& demand) {
        const uint64_t working = std::min(demand.saved, 3 * sizes.largest_block);
        demand.saved = demand.turn > working ? std::min(demand.saved, sizes.boundary) : 0;
        demand.turn = std::max(demand.turn, working);
        demand.unseen = 0;
      });
    }
    if (const Held* copy = holdings_.largest_of(Use::kAutocastCopies);
        copy != nullptr && !trains_) {
      add(Kind::kAutocastCache, [one = copy->block_bytes()](Demand& demand) {
        demand.autocast_copies = std::min(demand.autocast_copies, one);
      });
    }
    if (std::ranges::any_of(habits_.optimizers, &Census::Optimizer::uses_foreach)) {
      add(Kind::kFusedOptimizer, [](Demand& demand) { demand.temporaries = 0; });
    }
    if (habits_.times_usual >= tuning::kOutlierRatio) {
      add(Kind::kLimitOutlier,
          [times = habits_.times_usual](Demand& demand) { scale_activations(demand, 1 / times); });
    }
  }

  // Without it the copy goes, and what is computed from it is narrower.
  void add_upcast() {
    const auto is_upcast = [](const Held& held) {
      return held.use == Use::kActivations && (held.flags & kUpcast) != 0 && held.elements() > 0 &&
             held.blame->purpose.phase != Phase::kBackward;
    };
    const Held& upcast = *std::ranges::max_element(holdings_.all, {}, [&](const Held& held) {
      return is_upcast(held) ? held.block_bytes() : 0;
    });
    if (!is_upcast(upcast)) return;
    const auto is_as_large = [&](const Held& held) {
      return held.use == Use::kActivations &&
             std::abs(ratio(held.elements(), upcast.elements()) - 1) <= tuning::kSizeTolerance;
    };
    const bool has_source = std::ranges::any_of(holdings_.live(), [&](const Held& held) {
      return is_as_large(held) && held.dtype().bytes < upcast.dtype().bytes;
    });
    const uint64_t wide = holdings_.bytes_if([&](const Held& held) {
      return is_as_large(held) && held.dtype().bytes == upcast.dtype().bytes;
    });
    const bool is_heads = sizes_.head_results > 0 && upcast.block_bytes() > sizes_.largest_block;
    const uint64_t copy = upcast.block_bytes();
    const uint64_t held = wide / 2 + (has_source ? copy / 2 : 0);
    const double share = ratio(held, holdings_.bytes_of(Use::kActivations));
    const Kind kind =
        upcast.blame->library_line() == nullptr ? Kind::kAvoidUpcast : Kind::kAvoidLibraryUpcast;
    add(
        kind,
        [=, trains = trains_](Demand& demand) {
          if (!is_heads) return scale_activations(demand, 1 - share);
          demand.turn = less_or_zero(demand.turn, trains ? std::max(held, copy * 3 / 2) : held);
        },
        &upcast);
  }

  // Each stretch keeps only its input, and is computed again in backward(). Single layers are too
  // small a stretch, and the square root of their number is the best.
  void add_checkpointing() {
    const LayerTree::Repeat& repeat = sizes_.repeat;
    if (!trains_ || repeat.count < 2 || has_any(Call::kCheckpointing)) return;
    const uint64_t stretches =
        repeat.are_leaves ? to_count(std::round(std::sqrt(repeat.count))) : repeat.count;
    const uint64_t one = repeat.are_leaves ? repeat.bytes / stretches : repeat.largest;
    const double saved =
        1 - ratio(less_or_zero(repeat.bytes, stretches * sizes_.boundary), whole_.saved);
    const double again = ratio(one + 2 * sizes_.largest_block, whole_.saved);
    options_.push_back({{.kind = Kind::kCheckpointing, .divisor = stretches},
                        [=](Demand& demand, Remedy& /*remedy*/) {
                          demand.recomputed = scaled(demand.saved, again);
                          demand.saved = scaled(demand.saved, saved);
                        }});
  }

  void add_smaller_input() {
    if (whole_.activations() == 0) return;
    const bool is_one = holdings_.batch == 1;
    const uint64_t most = holdings_.batch > 1 ? std::min(holdings_.batch, tuning::kMostDivisor)
                                              : tuning::kMostDivisor;
    const auto apply = [most, &shortfall = shortfall_](Demand& demand, Remedy& remedy) {
      remedy.divisor = 1;
      do {
        remedy.divisor *= 2;
        scale_activations(demand, 0.5);
      } while (remedy.divisor * 2 <= most && !shortfall.would_fit(demand));
    };
    options_.push_back({{is_one ? Kind::kShorterInput : Kind::kSmallerBatch}, apply});
  }

  void add_mixed_precision() {
    if (!trains_ || has_autocast() || !is_mostly(Use::kActivations, 4) ||
        !is_mostly(Use::kWeights, 4))
      return;
    const auto narrowed = [&](Use use) {
      return holdings_.bytes_if([&](const Held& held) {
        return held.use == use && held.layer != 0 && held.dtype().bytes == 4 &&
               !stays_in_float32(process_.records->layers[held.layer]);
      }) / 2;
    };
    const double share =
        1 - ratio(narrowed(Use::kActivations), holdings_.bytes_of(Use::kActivations));
    add(Kind::kMixedPrecision,
        [share, copies = narrowed(Use::kWeights), has_head = sizes_.has_head](Demand& demand) {
          const uint64_t turn = demand.turn;
          scale_activations(demand, share);
          if (has_head) demand.turn = turn;
          demand.autocast_copies = copies;
        });
  }

  void add_data() {
    std::map<const Site*, uint64_t> bytes;
    const Held* subject = nullptr;
    for (const Held& held : holdings_.all) {
      if (held.use != Use::kOther || held.blame->purpose.phase != Phase::kNone) continue;
      const uint64_t sum = bytes[held.blame->site] += held.bytes;
      if (subject == nullptr || sum > bytes[subject->blame->site]) subject = &held;
    }
    if (subject == nullptr) return;
    const bool is_result = subject->totals == nullptr &&
                           !is_transfer(operator_in(process_.stacks.sites(subject->blame->stack)));
    add(
        is_result ? Kind::kInParts : Kind::kOffloadData,
        [data = bytes[subject->blame->site]](Demand& demand) {
          demand.other = less_or_zero(demand.other, data);
        },
        subject);
  }

  void add_lighter_model() {
    const auto scale_model = [](Demand& demand, double share) {
      for (uint64_t* part : {&demand.weights, &demand.gradients, &demand.early_gradients,
                             &demand.state, &demand.temporaries})
        *part = scaled(*part, share);
    };
    if (const uint32_t ranks = process_.world_size().value_or(1);
        ranks > 1 && trains_ && !has_any(Call::kSharding)) {
      const uint64_t buckets = holdings_.bytes_if([](const Held& held) {
        return held.use == Use::kOther && held.blame->purpose.role == Role::kOther;
      });
      add(Kind::kShard, [=](Demand& demand) {
        scale_model(demand, 1.0 / ranks);
        demand.other = less_or_zero(demand.other, buckets);
      });
    }
    const bool is_float32 = is_mostly(Use::kWeights, 4);
    if (is_float32) {
      add(Kind::kHalfWeights,
          [=, narrows = is_mostly(Use::kActivations, 4) && !has_autocast()](Demand& demand) {
            scale_model(demand, 0.5);
            demand.autocast_copies = 0;
            if (narrows) scale_activations(demand, 0.5);
          });
    }
    if (whole_.state >= whole_.gradients)
      add(Kind::kSmallerOptimizer, [](Demand& demand) { demand.state = demand.temporaries = 0; });
    const bool trains_most = whole_.gradients * 2 > whole_.weights;
    if (trains_ && trains_most) {
      add(Kind::kTrainFewer, [](Demand& demand) {
        demand.gradients = demand.early_gradients = demand.state = demand.temporaries = 0;
      });
    }
    if (!trains_most && (is_float32 || is_mostly(Use::kWeights, 2))) {
      const uint64_t quantized =
          scaled(whole_.weights, tuning::kQuantizedBytes / (is_float32 ? 4 : 2));
      add(Kind::kQuantize,
          [=](Demand& demand) { demand.weights = std::min(demand.weights, quantized); });
    }
  }

  const Shortfall& shortfall_;
  const Process& process_ = *shortfall_.oom.process;
  const Holdings& holdings_ = shortfall_.holdings;
  const Habits& habits_ = shortfall_.habits;
  const Demand& whole_ = shortfall_.need.demand;
  const ModelSizes& sizes_ = shortfall_.need.sizes;
  const bool trains_ = habits_.trains();
  std::vector<Option> options_;
};

// Each frees what it takes off the peak that those before it left.
std::vector<Remedy> apply_all(std::span<const Option> options, Demand& demand) {
  std::vector<Remedy> remedies;
  for (const Option& option : options) {
    const uint64_t before = demand.peak();
    Remedy& remedy = remedies.emplace_back(option.remedy);
    option.apply(demand, remedy);
    remedy.frees_bytes = less_or_zero(before, demand.peak());
    remedy.is_enough = &option == &options.back();
  }
  return remedies;
}

class RemedyChooser {
 public:
  RemedyChooser(const Shortfall& shortfall, bool grows) : shortfall_(shortfall), grows_(grows) {}

  std::vector<Remedy> choose() const {
    std::vector<Remedy> alone;
    for (const Option& option : options_) {
      if (!would_do({option})) continue;
      alone.push_back(remedies_of({option}).front());
      // With a leak, every other remedy only puts the failure off.
      if (grows_ && option.remedy.kind == Kind::kFreeStale) return alone;
    }
    return alone.empty() || grows_ ? cheapest_together() : alone;
  }

 private:
  std::vector<Remedy> remedies_of(const std::vector<Option>& options) const {
    Demand demand = shortfall_.need.demand;
    return apply_all(options, demand);
  }

  bool would_do(const std::vector<Option>& options) const {
    Demand demand = shortfall_.need.demand;
    apply_all(options, demand);
    const uint64_t freed = less_or_zero(shortfall_.need.demand.peak(), demand.peak());
    // Where the step would fit as it is, the idle cache is what stood in its way.
    const uint64_t idle = shortfall_.need.demand.peak() > shortfall_.room_bytes
                              ? shortfall_.oom.failures->balance.idle()
                              : 0;
    if (freed == 0 || freed < less_or_zero(shortfall_.missed_bytes, idle)) return false;
    // Work that fitted before its remains piled up will fit without them, however closely.
    const bool restores =
        options.back().remedy.kind == Kind::kFreeStale && shortfall_.habits.has_fitted;
    return restores ? demand.peak() <= shortfall_.room_bytes + scaled(freed, tuning::kSlackShare)
                    : shortfall_.would_fit(demand);
  }

  // The cheapest that do together, less any that the others can do without.
  std::vector<Remedy> cheapest_together() const {
    std::vector<Option> chosen;
    for (const Option& option : options_) {
      chosen.push_back(option);
      if (would_do(chosen)) break;
    }
    if (!would_do(chosen)) return {};
    for (size_t at = chosen.size() - 1; at-- > (grows_ ? 1 : 0);) {
      std::vector<Option> others = chosen;
      others.erase(others.begin() + static_cast<ptrdiff_t>(at));
      if (would_do(others)) chosen = std::move(others);
    }
    return remedies_of(chosen);
  }

  const Shortfall& shortfall_;
  bool grows_;
  std::vector<Option> options_ = Options(shortfall_).list(grows_);
};

}  // namespace

std::vector<Remedy> remedies_for(const Shortfall& shortfall, bool grows) {
  return RemedyChooser(shortfall, grows).choose();
}

}  // namespace vramtrace
