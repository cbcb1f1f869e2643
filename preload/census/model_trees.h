// The names of a model's layers and the owners of its weights, read while this thread has the GIL.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <unordered_set>

#include "preload/census/heap.h"
#include "proto/tensors.h"

namespace vramtrace::preload::census {

class ModelTrees {
 public:
  explicit ModelTrees(const Python& python) : python_(python) {}

  // Reads its tree, unless no layer has appeared since that was last done.
  void note_call(Object model);
  // For one that ran out of memory on its way to the GPU, and so was never called.
  void read_moving_models();
  bool is_in_eval_mode(Object model) const;

 private:
  void read(Heap& heap, Object model);
  void read_layer(Heap& heap, Object instance, Layer layer, size_t depth);

  const Python& python_;
  std::unordered_map<Object, uint32_t> layers_then_;  // How many there were at a model's reading.
  std::unordered_map<uint32_t, Layer> written_;
  std::unordered_set<Object> seen_;  // In the current reading.
  uint64_t spent_ = 0;
  uint64_t deadline_ = 0;
};

}  // namespace vramtrace::preload::census
