// The model that ran out, as a tree: what its remaining layers would have taken.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "analyzer/analyses/fitting/held.h"

namespace vramtrace {

class LayerTree {
 public:
  using Weigh = std::function<uint64_t(const Held&)>;
  // The bytes for one layer that has not run and is like none that has, without its children.
  using Estimate = std::function<uint64_t(uint32_t)>;

  // Layers in a list, such as a transformer's.
  struct Repeat {
    uint64_t count = 0;
    uint64_t bytes = 0;    // Of them all.
    uint64_t largest = 0;  // The bytes of one.
    bool are_leaves = true;
    std::vector<uint32_t> lists;
  };

  struct Projection {
    uint64_t bytes = 0;
    Repeat repeat;  // The list with the most bytes, and any beside it.
  };

  LayerTree(const trace::Records& records, const Holdings& holdings);

  // What the blocks would weigh once the forward pass is over. A layer that had not run counts as
  // much as the last equal one in its list.
  Projection project(const Weigh& weigh, const Estimate& estimate) const;

  // The bytes of the newest tensor that the list's first layer left, which may be its result. 0
  // when unknown.
  uint64_t result_of_first(uint32_t list) const;

  // The last linear layer, if it is far wider than any other, as a language model's is. Else 0.
  uint32_t head() const { return head_; }
  // Its tensors change their sizes along the way, so the first layers say little of the last. A
  // transformer may begin with a convolution or two.
  bool has_stages() const { return convolutions_ > 2; }
  uint64_t convolutions() const { return convolutions_; }
  // Without keepers, a layer's place in its model is not known.
  bool is_known() const { return root_ != 0; }
  // Of the whole model, on any device.
  uint64_t weight_bytes() const { return weights_of(root_); }

 private:
  class Projector;

  void add(uint32_t layer, const std::multimap<uint32_t, uint32_t>& by_parent, size_t depth);
  uint64_t weights_of(uint32_t layer) const;

  const trace::Records& records_;
  const Holdings& holdings_;
  uint32_t root_ = 0;
  uint32_t head_ = 0;
  uint64_t convolutions_ = 0;
  std::vector<uint32_t> running_;  // The path to the layer that failed in the forward pass.
  std::vector<uint32_t> linear_;   // In order.
  std::map<uint32_t, std::vector<uint32_t>> children_;  // Of every layer in the tree.
  std::map<uint32_t, uint64_t> weights_;                // With its children's.
};

}  // namespace vramtrace
