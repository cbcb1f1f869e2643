#include "analyzer/model/layers.h"

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/frameworks/layers.h"

namespace vramtrace {

namespace {

std::string dotted_name(const trace::Records& records, uint32_t id, bool folds) {
  std::vector<std::string> parts;
  for (const uint32_t step : path_to(records, id)) {
    const Layer& layer = records.layers[step];
    if (layer.name.empty() || is_wrapped(layer)) continue;
    const bool is_folded = folds && is_in_list(records, step);
    parts.push_back(is_folded ? layer.name.substr(0, layer.name.rfind('_') + 1) + "*" : layer.name);
  }
  return parts.empty() ? records.layers[id].type : join(parts, ".");
}

}  // namespace

std::vector<uint32_t> path_to(const trace::Records& records, uint32_t layer) {
  constexpr size_t kDeepest = 64;
  std::vector<uint32_t> path;
  for (;
       records.layers.has(layer) && path.size() < kDeepest && std::ranges::count(path, layer) == 0;
       layer = records.layers[layer].parent) {
    path.push_back(layer);
  }
  std::ranges::reverse(path);
  return path;
}

bool is_in_list(const trace::Records& records, uint32_t layer) {
  return is_in_list(records.layers[layer], records.layers[records.layers[layer].parent]);
}

std::string name_of_layer(const trace::Records& records, uint32_t layer) {
  return dotted_name(records, layer, false);
}

std::vector<LayerRow> fold_layers(const trace::Records& records,
                                  std::span<const LayerHolding> holdings) {
  std::map<uint32_t, ledger::Amount> by_layer;
  for (const auto& [layer, amount] : holdings) {
    if (!records.layers.has(layer)) continue;
    ledger::Amount& sum = by_layer[layer];
    sum = {sum.bytes + amount.bytes, sum.blocks + amount.blocks};
  }
  std::map<std::pair<std::string, std::string>, LayerRow> alike;
  for (const auto& [layer, amount] : by_layer) {
    const std::string folded = dotted_name(records, layer, true);
    const std::string& type = records.layers[layer].type;
    LayerRow& row = alike[{folded, type}];
    row = {row.layers == 0 ? name_of_layer(records, layer) : folded, type, row.bytes + amount.bytes,
           row.count + amount.blocks, row.layers + 1};
  }
  std::vector<LayerRow> rows;
  rows.reserve(alike.size());
  for (auto& [key, row] : alike) rows.push_back(std::move(row));
  std::ranges::stable_sort(rows, std::greater(), &LayerRow::bytes);
  return rows;
}

uint32_t part_of_repeated_layer(const trace::Records& records, uint32_t layer) {
  const std::vector<uint32_t> path = path_to(records, layer);
  const auto repeated =
      std::ranges::find_if(path, [&](uint32_t id) { return is_in_list(records, id); });
  if (repeated == path.end()) return layer;
  const auto part = std::find_if(repeated + 1, path.end(),
                                 [&](uint32_t id) { return !is_wrapped(records.layers[id]); });
  return part != path.end() ? *part : layer;
}

}  // namespace vramtrace
