#include "analyzer/analyses/fitting/demand.h"

#include <map>
#include <set>

#include "analyzer/analyses/tuning.h"
#include "analyzer/frameworks/layers.h"

namespace vramtrace {

namespace {

uint64_t commonest(const std::map<uint64_t, uint64_t>& counts) {
  return counts.empty()
             ? 0
             : std::ranges::max_element(counts, {}, [](auto& one) { return one.second; })->first;
}

class NeedFinder {
 public:
  NeedFinder(const Oom& oom, const Holdings& holdings, const Habits& habits)
      : oom_(oom), holdings_(holdings), habits_(habits) {}

  StepNeed find() {
    demand_.earlier = holdings_.bytes_of(Use::kEarlier);
    demand_.loaded = holdings_.bytes_of(Use::kLoaded);
    const uint64_t listed =
        holdings_.bytes_if([](const Held& held) { return held.totals != nullptr; });
    demand_.other = holdings_.bytes_of(Use::kOther) + holdings_.bytes_of(Use::kDirect) +
                    less_or_zero(oom_.failures->balance.live(), listed);
    add_weights();
    add_training();
    find_rows();
    add_activations();
    add_autocast_copies();
    add_unseen();
    limit_to_earlier_steps();
    return {demand_, sizes_, is_open_ended()};
  }

 private:
  void add_weights() {
    demand_.weights = holdings_.bytes_of(Use::kWeights);
    const Held& request = holdings_.request();
    if (request.use == Use::kLoaded) demand_.loaded = std::max(demand_.loaded, demand_.weights);
    if (request.use != Use::kWeights || !calls(Call::kMove)) return;
    const uint64_t moved = holdings_.bytes_if([&](const Held& held) {
      return held.use == Use::kWeights && held.blame->lines == request.blame->lines;
    });
    demand_.weights += less_or_zero(tree_.weight_bytes(), moved);
  }

  void add_training() {
    const uint64_t held_gradients = holdings_.bytes_of(Use::kGradients);
    demand_.gradients = held_gradients;
    demand_.early_gradients = phase_ == Phase::kOptimizer ? 0 : held_gradients;
    demand_.state = holdings_.bytes_of(Use::kOptimizerState);
    demand_.temporaries = holdings_.bytes_of(Use::kOptimizerTemporaries);
    if (!trains_) return;
    if (phase_ != Phase::kOptimizer)
      demand_.gradients = std::max(held_gradients, trainable_bytes());
    const bool lacks_state = demand_.state == 0 || holdings_.request().use == Use::kOptimizerState;
    for (const auto& [type, uses_foreach] : habits_.optimizers) {
      const double copies = copies_in_state(type).value_or(0);
      if (lacks_state) demand_.state = std::max(demand_.state, scaled(demand_.gradients, copies));
      if (uses_foreach && copies > 0)
        demand_.temporaries = std::max(demand_.temporaries, demand_.gradients);
    }
  }

  // Without keepers nothing says which weights are trained.
  uint64_t trainable_bytes() const {
    const auto bytes_with = [&](uint16_t flag) {
      return holdings_.bytes_if(
          [&](const Held& held) { return held.use == Use::kWeights && (held.flags & flag) != 0; });
    };
    if (bytes_with(kWeight) * 2 > demand_.weights) return bytes_with(kTrainable);
    return holdings_.bytes_if([](const Held& held) {
      return held.use == Use::kWeights && held.blame->purpose.phase != Phase::kForward;
    });
  }

  // The rows that the linear layers work on: the batch, times the length.
  void find_rows() {
    std::set<uint64_t> widths;
    for (const Held& held : holdings_.all) {
      if (held.use == Use::kWeights && held.shape->sizes.size() == 2)
        widths.insert(held.shape->sizes.begin(), held.shape->sizes.end());
    }
    std::map<uint64_t, uint64_t> rows;
    std::map<uint64_t, uint64_t> element_bytes;
    for (const Held& held : holdings_.all) {
      const std::vector<uint64_t>& sizes = held.shape->sizes;
      if (held.use != Use::kActivations || sizes.size() < 2 || sizes.size() > 3 ||
          sizes.back() == 0 || !widths.contains(sizes.back()))
        continue;
      rows[held.elements() / sizes.back()] += held.blocks;
      if (outputs_of(layer_of(held)) > 0) element_bytes[held.dtype().bytes] += held.bytes;
    }
    rows_ = commonest(rows);
    const Held* weight = holdings_.largest_of(Use::kWeights);
    element_bytes_ = !element_bytes.empty()                         ? commonest(element_bytes)
                     : (holdings_.request().flags & kAutocast) != 0 ? 2
                     : weight != nullptr                            ? weight->dtype().bytes
                                                                    : 0;
  }

  bool is_of_head(const Held& held) const {
    const uint64_t width = records_.layers[tree_.head()].outputs;
    return width > 0 && !held.shape->sizes.empty() && held.shape->sizes.back() == width;
  }

  void add_activations() {
    std::map<uint64_t, uint64_t> counts;
    uint64_t of_head = 0;
    uint64_t head_elements = 0;
    for (const Held& held : holdings_.all) {
      if (held.use != Use::kActivations) continue;
      if (is_of_head(held)) {
        of_head += held.bytes;
        head_elements = std::max(head_elements, held.elements());
      } else {
        sizes_.largest_block = std::max(sizes_.largest_block, held.block_bytes());
        if (held.elements() > 0) counts[held.elements() * held.dtype().bytes] += held.blocks;
      }
    }
    sizes_.boundary = counts.empty() ? sizes_.largest_block : commonest(counts);
    const auto weigh = [&](const Held& held) {
      return held.use == Use::kActivations && !is_of_head(held) ? held.bytes : 0;
    };
    // A linear layer's result is saved, and so is what the next function makes of it.
    const auto estimate = [&](uint32_t layer) {
      return layer == tree_.head() || tree_.has_stages()
                 ? 0
                 : 2 * rows_ * outputs_of(records_.layers[layer]) * element_bytes_;
    };
    demand_.saved = holdings_.bytes_if([&](const Held& held) { return weigh(held) > 0; });
    demand_.turn = sizes_.head_results = of_head;
    demand_.outlasts_backward = phase_ == Phase::kOptimizer;
    if (!habits_.has_graph || phase_ == Phase::kOptimizer) return;
    LayerTree::Projection projection = tree_.project(weigh, estimate);
    // A second stack of layers, such as a decoder, has an input of its own length.
    if (auto seen = tree_.project(weigh, [](uint32_t /*layer*/) { return 0; });
        !seen.repeat.are_leaves && projection.repeat.lists.size() > seen.repeat.lists.size() &&
        is_new_ground()) {
      projection = std::move(seen);
      has_unseen_stack_ = true;
    }
    sizes_.repeat = projection.repeat;
    // The commonest tensor may be a wide one inside the layer, and its newest only a norm's
    // statistics.
    if (!sizes_.repeat.are_leaves) {
      const uint64_t result = tree_.result_of_first(sizes_.repeat.lists.front());
      if (result * tuning::kWidestInLayer >= sizes_.boundary)
        sizes_.boundary = std::min(sizes_.boundary, result);
    }
    const bool is_checkpointed = calls(Call::kCheckpointing);
    if (!is_checkpointed) demand_.saved = projection.bytes;
    if (phase_ == Phase::kBackward) {
      // A gradient is about as large as the one that it is made from.
      if (holdings_.request().use == Use::kActivations) demand_.turn += oom_.failures->request;
      return;
    }
    if (head_elements == 0 && !has_unseen_stack_)
      head_elements = rows_ * records_.layers[tree_.head()].outputs;
    const uint64_t results = head_elements * element_bytes_;
    sizes_.has_head = results > sizes_.largest_block;
    sizes_.head_results = std::max(of_head, results);
    demand_.turn = sizes_.head_results;
    if (!trains_) return;
    // A loss works in float32. It saves one copy of the results, and its backward() makes two.
    const uint64_t loss = results + 3 * head_elements * sizeof(float);
    demand_.turn = std::max({demand_.turn, loss, of_head + 2 * sizes_.largest_block});
  }

  bool is_new_ground() const {
    return !habits_.has_fitted || habits_.times_largest >= tuning::kOutlierRatio;
  }

  // A model that is being built has no tree yet, and compiled code runs none of its layers.
  bool is_open_ended() const {
    const Held& request = holdings_.request();
    if (has_unseen_stack_) return true;
    if (phase_ == Phase::kLoading)
      return request.use == Use::kWeights && !(calls(Call::kMove) && tree_.is_known());
    // Nothing says how many more calls a first step makes before its backward().
    const ledger::Moment& now = oom_.failures->last;
    if (trains_ && now.step == 0 && now.pass > 1) return true;
    const bool is_in_model = request.blame->purpose.phase == Phase::kForward;
    return is_in_model && is_new_ground() && (!tree_.is_known() || calls(Call::kCompiledCode));
  }

  // For each layer that had not run, and is like none that has.
  uint64_t sum_of_unseen(const LayerTree::Estimate& estimate) const {
    const auto weigh = [](const Held& held) {
      return held.use == Use::kActivations ? held.bytes : 0;
    };
    return less_or_zero(tree_.project(weigh, estimate).bytes,
                        tree_.project(weigh, [](uint32_t /*layer*/) { return 0; }).bytes);
  }

  void add_unseen() {
    if (phase_ != Phase::kForward || !is_new_ground()) return;
    if (!habits_.has_graph) return add_unseen_without_graph();
    if (!tree_.has_stages() || calls(Call::kCheckpointing)) return;
    const uint64_t left = sum_of_unseen(
        [&](uint32_t layer) { return is_image_convolution(records_.layers[layer]) ? 1 : 0; });
    const uint64_t seen = std::max<uint64_t>(less_or_zero(tree_.convolutions(), left), 1);
    demand_.unseen = scaled(demand_.saved, ratio(left, seen) * tuning::kLaterStageShare);
  }

  // A language model may go on to cache keys and values, and to score every position.
  void add_unseen_without_graph() {
    const Held& request = holdings_.request();
    if (tree_.head() == 0 || sizes_.head_results > (is_of_head(request) ? request.bytes : 0))
      return;
    const uint64_t elements = rows_ * records_.layers[tree_.head()].outputs;
    demand_.unseen =
        less_or_zero(elements * (element_bytes_ + sizeof(float)), demand_.turn) +
        sum_of_unseen([&](uint32_t layer) {
          const Layer& record = records_.layers[layer];
          return makes_keys_or_values(record) ? rows_ * record.outputs * element_bytes_ : 0;
        });
  }

  void add_autocast_copies() {
    const uint64_t held = holdings_.bytes_of(Use::kAutocastCopies);
    if (held == 0) return;
    const auto estimate = [&](uint32_t layer) {
      const Layer& record = records_.layers[layer];
      return stays_in_float32(record) ? 0 : record.weight_bytes / 2;
    };
    const auto weigh = [](const Held& one) {
      return one.use == Use::kAutocastCopies ? one.bytes : 0;
    };
    // With no graph and no cache, each copy goes before the next is made.
    const bool piles_up = held > 2 * holdings_.largest_of(Use::kAutocastCopies)->block_bytes();
    demand_.autocast_copies = piles_up ? tree_.project(weigh, estimate).bytes : held;
  }

  // Steps that fitted are a measurement, where all of the above is an estimate.
  void limit_to_earlier_steps() {
    if (!habits_.has_fitted || oom_.failures->count > 1 ||
        habits_.times_largest > 1 + tuning::kSizeTolerance)
      return;
    const uint64_t lasting =
        demand_.weights + demand_.other + (oom_.failures->last.step > 1 ? demand_.state : 0);
    const uint64_t most =
        std::max(less_or_zero(process_.device(oom_.device()).peak.live(), lasting),
                 holdings_.bytes_of(Use::kActivations));
    const double share = std::min(1.0, ratio(most, demand_.activations()));
    demand_.saved = scaled(demand_.saved, share);
    demand_.turn = scaled(demand_.turn, share);
    sizes_.repeat.bytes = scaled(sizes_.repeat.bytes, share);
  }

  bool calls(Call call) const { return process_.stacks.calls(oom_.failures->stack, call); }
  const Layer& layer_of(const Held& held) const { return records_.layers[held.layer]; }

  const Oom& oom_;
  const Holdings& holdings_;
  const Habits& habits_;
  const Process& process_ = *oom_.process;
  const trace::Records& records_ = *process_.records;
  const Phase phase_ = holdings_.stage.phase;
  const bool trains_ = habits_.trains();
  const LayerTree tree_{records_, holdings_};
  uint64_t rows_ = 0;
  uint64_t element_bytes_ = 0;  // Of the linear layers' results.
  bool has_unseen_stack_ = false;
  Demand demand_;
  ModelSizes sizes_;
};

}  // namespace

StepNeed need_of_step(const Oom& oom, const Holdings& holdings, const Habits& habits) {
  return NeedFinder(oom, holdings, habits).find();
}

}  // namespace vramtrace
