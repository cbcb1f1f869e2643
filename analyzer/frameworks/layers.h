// What the names of layers and optimizers say.
#pragma once

#include <optional>
#include <string_view>

#include "analyzer/base/strings.h"
#include "proto/tensors.h"

namespace vramtrace {

// The attribute under which DDP, FSDP, a checkpoint or torch.compile keeps the layer that it wraps.
inline bool is_wrapped(const Layer& layer) {
  return is_any(layer.name, {"module", "_orig_mod", "_fsdp_wrapped_module",
                             "_checkpoint_wrapped_module", "_forward_module"});
}

// As in a ModuleList or a Sequential, which may name its layers "block_0", "block_1" and so on.
inline bool is_in_list(const Layer& layer, const Layer& parent) {
  const auto number = whole_number(std::string_view(layer.name).substr(layer.name.rfind('_') + 1));
  return number && (!contains(layer.name, "_") ||
                    (parent.type == "Sequential" && *number + 1 == layer.place));
}

// Its results have a height and a width, which the layers after it may change.
inline bool is_image_convolution(const Layer& layer) {
  return contains_any(layer.type, {"Conv2d", "Conv3d", "ConvTranspose"});
}

// A language model may cache its results.
inline bool makes_keys_or_values(const Layer& layer) {
  return is_any(layer.name, {"k_proj", "v_proj", "k", "v", "key", "value", "wk", "wv"});
}

// The width of what it makes from each row of its input. 0 unless it is a matrix product.
inline uint64_t outputs_of(const Layer& layer) {
  return contains(layer.type, "Embedding") ? 0 : layer.outputs;
}

// Autocast leaves the results of these in float32.
inline bool stays_in_float32(const Layer& layer) {
  return contains_any(layer.type,
                      {"LayerNorm", "RMSNorm", "GroupNorm", "Embedding", "Softmax", "Loss"});
}

// How many copies of the trained weights an optimizer's state is. It goes by its class or its file.
inline std::optional<double> copies_in_state(std::string_view optimizer) {
  if (contains(optimizer, "8bit")) return 0.5;
  if (contains_any(optimizer, {"Adam", "adam", "Adadelta", "adadelta", "Lamb", "LAMB"})) return 2;
  if (contains_any(optimizer, {"RMSprop", "rmsprop", "Adagrad", "adagrad", "Lion", "Muon", "muon"}))
    return 1;
  return std::nullopt;
}

}  // namespace vramtrace
