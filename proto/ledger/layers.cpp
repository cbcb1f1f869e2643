// Live tensors by the layer that made or owns them.
#include "proto/ledger.h"

namespace vramtrace {

void Ledger::join_layer(BlockEntry& block, uint32_t layer, uint16_t device) {
  const uint32_t group = group_of(device, Memory::kTensor);
  const IndexEntry* known = layer_indexes_.find(layer, group);
  const auto index = static_cast<uint32_t>(known != nullptr ? known->index : state_.layers.size());
  if (known == nullptr) {
    if (index >= ledger::kMaxLayers) return;
    layer_indexes_.insert({layer, group, index});
    state_.layers.push_back({layer, device});
  }
  ledger::LayerTotals& totals = state_.layers[index];
  save_amounts(totals);
  totals.live = {totals.live.bytes + block.bytes, totals.live.blocks + 1};
  block.layer_totals = index + 1;
}

void Ledger::leave_layer(const BlockEntry& block) {
  ledger::LayerTotals& totals = state_.layers[block.layer_totals - 1];
  save_amounts(totals);
  totals.live = {less_or_zero(totals.live.bytes, block.bytes), less_or_zero(totals.live.blocks, 1)};
}

void Ledger::adopt(const Event& event) {
  // The allocator rounds a block up to this.
  constexpr uint64_t kRounding = 512;
  for (uint16_t device = 0; device < format::kMaxDevices; ++device) {
    BlockEntry* block = blocks_.find(event.address, group_of(device, Memory::kTensor));
    // A flat buffer, as FSDP has, holds the weights of many layers.
    if (block == nullptr || (block->flags & kEvicted) != 0 ||
        event.amount + kRounding <= block->bytes / 2)
      continue;
    if (block->layer_totals != 0) leave_layer(*block);
    block->layer_totals = 0;
    block->flags = event.flags & ~kEvicted;
    join_layer(*block, event.layer, device);
  }
}

}  // namespace vramtrace
