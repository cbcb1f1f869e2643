// What the step that failed would have needed in all. A request fails part of the way through, so
// freeing only what it lacked would move the failure a few lines on.
#pragma once

#include <algorithm>

#include "analyzer/analyses/fitting/habits.h"
#include "analyzer/analyses/fitting/layer_tree.h"

namespace vramtrace {

// In bytes.
struct Demand {
  // The highest of three moments: the turn from forward to backward, the end of backward, and the
  // optimizer's step.
  uint64_t peak() const {
    return weights + state + earlier + loaded + other +
           std::max({early_gradients + autocast_copies + activations(),
                     gradients + temporaries + (outlasts_backward ? activations() : 0)});
  }
  uint64_t cautious_peak() const {
    Demand cautious = *this;
    cautious.saved += unseen;
    return cautious.peak();
  }
  uint64_t activations() const { return saved + std::max(turn, recomputed); }

  uint64_t weights = 0;
  uint64_t gradients = 0;
  uint64_t early_gradients = 0;  // Those that are there during the forward pass.
  uint64_t state = 0;
  uint64_t temporaries = 0;  // The optimizer's.
  uint64_t autocast_copies = 0;
  uint64_t earlier = 0;
  uint64_t loaded = 0;
  uint64_t other = 0;
  uint64_t saved = 0;  // The activations that last until backward().
  uint64_t turn = 0;   // On top of them: a wide head's results, and backward()'s first temporaries.
  uint64_t unseen = 0;      // A guess at the activations of layers that are like none that has run.
  uint64_t recomputed = 0;  // In its place, when a checkpointed layer runs again.
  bool outlasts_backward = false;  // The activations are what the job still has after it.
};

// The sizes by which remedies change a demand.
struct ModelSizes {
  LayerTree::Repeat repeat;
  uint64_t boundary = 0;       // What one layer passes to the next.
  uint64_t largest_block = 0;  // Of the activations, less the head's.
  uint64_t head_results = 0;   // What the head's results take with no graph.
  bool has_head = false;
};

struct StepNeed {
  Demand demand;
  ModelSizes sizes;
  bool is_open_ended = false;  // There is not even a guess at what would have followed.

  bool is_least() const { return is_open_ended || demand.unseen > 0; }
};

StepNeed need_of_step(const Oom& oom, const Holdings& holdings, const Habits& habits);

}  // namespace vramtrace
