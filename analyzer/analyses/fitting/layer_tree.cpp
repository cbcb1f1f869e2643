#include "analyzer/analyses/fitting/layer_tree.h"

#include <algorithm>
#include <tuple>

#include "analyzer/analyses/tuning.h"
#include "analyzer/frameworks/layers.h"

namespace vramtrace {

class LayerTree::Projector {
 public:
  Projector(const LayerTree& tree, const Weigh& weigh, const Estimate& estimate)
      : tree_(tree), estimate_(estimate) {
    for (const Held& held : tree.holdings_.all) {
      const uint64_t bytes = weigh(held);
      (tree.children_.contains(held.layer) ? own_[held.layer] : result_.bytes) += bytes;
    }
  }

  Projection take() {
    if (tree_.root_ != 0) result_.bytes += bytes_of(tree_.root_, false);
    std::ranges::stable_sort(lists_, std::greater(), &Repeat::bytes);
    // A model may have several, such as an encoder and a decoder.
    for (const Repeat& list : lists_) {
      Repeat& all = result_.repeat;
      if (all.count == 0) {
        all = list;
      } else if (!all.are_leaves && !list.are_leaves &&
                 ratio(list.bytes, all.bytes) >= tuning::kScrapShare) {
        all.count += list.count;
        all.bytes += list.bytes;
        all.largest = std::max(all.largest, list.largest);
        all.lists.push_back(list.lists.front());
      }
    }
    return result_;
  }

 private:
  // A layer with no weights, such as an activation function, is as large as the one before it.
  using Kind = std::tuple<std::string_view, uint64_t, uint64_t>;

  bool is_running(uint32_t layer) const { return std::ranges::count(tree_.running_, layer) > 0; }

  bool has_bytes(uint32_t layer) {
    return own_[layer] > 0 || std::ranges::any_of(tree_.children_.at(layer),
                                                  [&](uint32_t child) { return has_bytes(child); });
  }

  uint64_t bytes_of(uint32_t layer, bool is_to_come) {
    uint64_t bytes = is_to_come ? estimate_(layer) : own_[layer];
    std::map<Kind, uint64_t> equals;
    Repeat repeat;
    const size_t outer_lists = lists_.size();
    uint64_t last_weights = 0;
    // Layers mostly run in the order in which they were added.
    bool is_past_failure = is_to_come;
    for (const uint32_t child : tree_.children_.at(layer)) {
      const Layer& record = tree_.records_.layers[child];
      if (tree_.weights_of(child) > 0) last_weights = tree_.weights_of(child);
      const Kind kind = {record.type, last_weights, record.outputs};
      const bool has_not_run = is_past_failure && !has_bytes(child);
      const bool is_listed = is_in_list(tree_.records_, child);
      const auto equal = is_listed ? equals.find(kind) : equals.end();
      uint64_t part =
          has_not_run && equal != equals.end() ? equal->second : bytes_of(child, has_not_run);
      if (is_running(child) && equal != equals.end()) part = std::max(part, equal->second);
      is_past_failure |= is_running(child);
      equals[kind] = part;
      bytes += part;
      if (!is_listed) continue;
      repeat = {repeat.count + 1,
                repeat.bytes + part,
                std::max(repeat.largest, part),
                repeat.are_leaves && tree_.children_.at(child).empty(),
                {layer}};
    }
    // A list stands for those inside it, unless one of its members is most of it.
    if (repeat.count > 1 && (lists_.size() == outer_lists || repeat.largest <= repeat.bytes / 2)) {
      lists_.resize(outer_lists);
      lists_.push_back(repeat);
    }
    return bytes;
  }

  const LayerTree& tree_;
  const Estimate& estimate_;
  std::map<uint32_t, uint64_t> own_;
  std::vector<Repeat> lists_;
  Projection result_;
};

LayerTree::LayerTree(const trace::Records& records, const Holdings& holdings)
    : records_(records), holdings_(holdings) {
  std::multimap<uint32_t, uint32_t> by_parent;
  for (const auto& [id, layer] : records.layers) by_parent.emplace(layer.parent, id);
  // A loss function is a model of its own, with no layers and no weights.
  const auto plant = [&](uint32_t layer) {
    const std::vector<uint32_t> path = path_to(records, layer);
    if (root_ != 0 || path.empty() ||
        (!by_parent.contains(path[0]) && records.layers[path[0]].weight_bytes == 0))
      return;
    root_ = path[0];
    add(root_, by_parent, 0);
  };
  plant(holdings.request().layer);
  for (const Held& held : holdings.live()) {
    if (held.use == Use::kActivations) plant(held.layer);
  }
  if (holdings.stage.phase == Phase::kForward)
    running_ = path_to(records, holdings.request().layer);

  if (linear_.empty() || has_stages()) return;
  const uint64_t width = records.layers[linear_.back()].outputs;
  const bool is_widest = std::all_of(linear_.begin(), linear_.end() - 1, [&](uint32_t other) {
    return records.layers[other].outputs <= width / 2;
  });
  if (is_widest) head_ = linear_.back();
}

void LayerTree::add(uint32_t layer, const std::multimap<uint32_t, uint32_t>& by_parent,
                    size_t depth) {
  constexpr size_t kDeepestInTree = 32;
  std::vector<uint32_t>& children = children_[layer];
  if (outputs_of(records_.layers[layer]) > 0) linear_.push_back(layer);
  convolutions_ += is_image_convolution(records_.layers[layer]) ? 1 : 0;
  const auto [first, last] = by_parent.equal_range(layer);
  for (auto child = first; child != last && depth < kDeepestInTree; ++child) {
    if (!children_.contains(child->second)) children.push_back(child->second);
  }
  // A layer that was replaced may still name its parent. The later one has the higher id.
  const auto place = [&](uint32_t id) { return records_.layers[id].place; };
  std::ranges::sort(children, {}, [&](uint32_t id) { return std::pair(place(id), ~id); });
  children.erase(std::ranges::unique(children, {}, place).begin(), children.end());
  uint64_t bytes = records_.layers[layer].weight_bytes;
  for (const uint32_t child : children) {
    add(child, by_parent, depth + 1);
    bytes += weights_of(child);
  }
  weights_[layer] = bytes;
}

uint64_t LayerTree::weights_of(uint32_t layer) const {
  const auto found = weights_.find(layer);
  return found != weights_.end() ? found->second : 0;
}

uint64_t LayerTree::result_of_first(uint32_t list) const {
  const uint32_t first = children_.at(list).front();
  if (std::ranges::count(running_, first) > 0) return 0;
  const Held* newest = nullptr;
  for (const Held& held : holdings_.live()) {
    if (held.use == Use::kActivations &&
        (newest == nullptr || held.birth.call_count > newest->birth.call_count) &&
        std::ranges::count(path_to(records_, held.layer), first) > 0)
      newest = &held;
  }
  return newest != nullptr ? newest->block_bytes() : 0;
}

LayerTree::Projection LayerTree::project(const Weigh& weigh, const Estimate& estimate) const {
  return Projector(*this, weigh, estimate).take();
}

}  // namespace vramtrace
