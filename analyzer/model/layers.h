// Layers by name, and memory by layer.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "analyzer/trace/records.h"
#include "proto/ledger/state.h"

namespace vramtrace {

// From the model down to the layer itself. Empty for layer 0.
std::vector<uint32_t> path_to(const trace::Records& records, uint32_t layer);

bool is_in_list(const trace::Records& records, uint32_t layer);

// "model.layers.7.mlp", as named_modules() gives it, less wrappers. Without a name, its class.
std::string name_of_layer(const trace::Records& records, uint32_t layer);

struct LayerHolding {
  uint32_t layer = 0;
  ledger::Amount amount;
};

struct LayerRow {
  std::string name;  // "layers.*.linear1", where it stands for several.
  std::string type;
  uint64_t bytes = 0;
  uint64_t count = 0;  // Of blocks.
  uint64_t layers = 0;
};

// Folds the layers that differ only in their places in lists. Largest first.
std::vector<LayerRow> fold_layers(const trace::Records& records,
                                  std::span<const LayerHolding> holdings);

// The part of a repeated layer that it lies in, such as the mlp for its up_proj. Else itself.
uint32_t part_of_repeated_layer(const trace::Records& records, uint32_t layer);

}  // namespace vramtrace
