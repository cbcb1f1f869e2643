// Tensors that stay alive while the memory under them is gone, as in vLLM's sleep mode.
#include "proto/ledger.h"

namespace vramtrace {

void Ledger::set_resident(BlockEntry& block, bool is_resident) {
  const auto change = [&](uint64_t& value, uint64_t by) {
    value = is_resident ? value + by : less_or_zero(value, by);
  };
  const auto move = [&](ledger::Amount& live) {
    change(live.bytes, block.bytes);
    change(live.blocks, 1);
  };
  block.flags ^= kEvicted;
  ledger::StackTotals& totals = state_.stacks[block.totals];
  save_before_change(totals);
  move(totals.live);
  change(state_.devices[totals.device].now.tensor, block.bytes);
  if (block.layer_totals == 0) return;
  ledger::LayerTotals& layer = state_.layers[block.layer_totals - 1];
  save_amounts(layer);
  move(layer.live);
}

void Ledger::change_residence(const Event& event) {
  const bool is_resident = event.op == Op::kRestore;
  const uint32_t group = group_of(event.device, Memory::kTensor);
  std::vector<uint64_t> addresses;
  blocks_.for_each([&](const BlockEntry& block) {
    if (block.group == group && block.key - event.address < event.amount &&
        ((block.flags & kEvicted) != 0) == is_resident)
      addresses.push_back(block.key);
  });
  for (const uint64_t address : addresses) set_resident(*blocks_.find(address, group), is_resident);
  if (!state_.shutdown_ns) add_call(event);
  note_rise(state_.devices[event.device], {.stack = event.stack});
}

}  // namespace vramtrace
