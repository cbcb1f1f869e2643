// The ledger to and from pb::Checkpoint.
#include <algorithm>
#include <functional>
#include <stdexcept>
#include <utility>

#include "proto/ledger.h"
#include "proto/ledger/message.h"

namespace vramtrace {

using ledger::Block;
using ledger::State;

namespace {

constexpr size_t kMaxRestoredBytes = size_t{512} << 20;

// `Whole` is State, or a reference to one so that writing copies nothing.
template <typename Whole>
struct Checkpoint {
  Whole state;
  std::vector<Block> blocks;

  static auto fields(auto& s) { return std::tie(s.state, s.blocks); }
};

// A message of which only the first field is wanted.
template <typename Field>
struct First {
  Field field = {};

  static auto fields(auto& s) { return std::tie(s.field); }
};

template <typename Whole>
Whole read_message(std::string_view message) {
  Whole whole;
  try {
    ledger::MessageReader(kMaxRestoredBytes).read({message.data(), message.size()}, whole);
  } catch (const protozero::exception& error) {
    throw std::runtime_error(std::string("it is malformed: ") + error.what());
  }
  return whole;
}

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(std::string(what) + " is out of range");
}

void check_failures(const State& state) {
  require(state.failures.size() <= ledger::kMaxFailures, "the number of failures");
  for (const ledger::Failures& failures : state.failures) {
    require(failures.device <= ledger::kHost && failures.memory <= Memory::kPinned, "a failure");
    for (const ledger::Holding& holding : failures.snapshot.holdings) {
      require(holding.totals < state.stacks.size(), "a holding");
    }
    for (const ledger::BlockGroup& group : failures.snapshot.groups) {
      require(group.totals < state.stacks.size(), "a group's stack");
    }
    for (const ledger::PartlyUsedSegment& segment : failures.snapshot.segments) {
      require(segment.largest.totals < state.stacks.size(), "a segment's holding");
    }
  }
}

// Whatever the ledger or its users take as an index or a bound.
void check(const State& state) {
  require(state.devices.size() == ledger::kHost + 1, "the number of devices");
  require(state.threads.size() == ledger::kThreadSlots, "the number of threads");
  require(state.stacks.size() <= 2 * ledger::kMaxStacks, "the number of stacks");
  require(state.calls.size() <= 2 * ledger::kMaxCalls, "the number of calls");
  for (const ledger::Device& device : state.devices) {
    require(device.work.size() == ledger::kCountedKinds, "the number of kinds of work");
    require(device.timeline.shift < 64 && device.timeline.points.size() <= ledger::kMaxPoints,
            "a timeline");
  }
  for (const ledger::StackTotals& totals : state.stacks) {
    require(totals.device <= ledger::kHost && totals.memory <= Memory::kPinned &&
                totals.history.size() <= ledger::kMaxSpans,
            "a stack");
  }
  for (const ledger::Calls& calls : state.calls) require(calls.device <= ledger::kHost, "a call");
  require(state.layers.size() <= ledger::kMaxLayers, "the number of layers");
  for (const ledger::LayerTotals& totals : state.layers)
    require(totals.device <= ledger::kHost, "a layer");
  require(state.open_scopes.size() <= ledger::kMaxOpenScopes, "the number of scopes");
  for (const ledger::OpenScope& scope : state.open_scopes)
    require(scope.levels.size() <= ledger::kHost, "a scope");
  require(state.models.size() <= ledger::kMaxModels, "the number of models");
  for (const ledger::Turns* turns : {&state.steps, &state.passes}) {
    require(turns->markers.size() <= ledger::kMaxMarkers &&
                turns->beginnings.size() <= ledger::kMaxPoints && turns->shift < 32,
            "a count of turns");
  }
  for (const ledger::Release* release : {&state.last_release, &state.heaviest_release}) {
    for (const ledger::FreedBlock& freed : release->blocks) {
      require(freed.block.totals < state.stacks.size(), "a freed block's stack");
    }
  }
  check_failures(state);
}

// Blocks are stored as differences, which compress well. `change` adds or subtracts.
void combine(Block& block, const Block& other, auto change) {
  block.address = change(block.address, other.address);
  block.number = change(block.number, other.number);
  ledger::Moment& birth = block.birth;
  birth = {change(birth.time_ns, other.birth.time_ns),
           change(birth.call_count, other.birth.call_count), change(birth.step, other.birth.step),
           change(birth.pass, other.birth.pass),
           change(birth.model_calls, other.birth.model_calls)};
}

// Format 1 gave a block only the time of its birth. Its stack's history has the rest, roughly.
void complete_format_1(const State& state, std::vector<Block>& blocks) {
  std::ranges::sort(blocks, {},
                    [](auto& block) { return std::pair(block.totals, block.birth.time_ns); });
  uint32_t least = 0;
  for (size_t at = 0; at < blocks.size(); ++at) {
    Block& block = blocks[at];
    if (at == 0 || block.totals != blocks[at - 1].totals) least = 0;
    const ledger::StackTotals& totals = state.stacks[block.totals];
    const auto& spans = totals.history;
    const auto span = std::ranges::find_if(
        spans, [&](auto& one) { return one.last.time_ns >= block.birth.time_ns; });
    const ledger::Moment from = span == spans.begin() ? totals.first : span[-1].last;
    const ledger::Moment to = span == spans.end() ? from : span->last;
    const auto along = [&](uint64_t length) {
      const auto elapsed = less_or_zero(block.birth.time_ns, from.time_ns);
      return to.time_ns > from.time_ns ? length * elapsed / (to.time_ns - from.time_ns) : 0;
    };
    block.birth.call_count = from.call_count + along(to.call_count - from.call_count);
    const uint64_t number =
        (span - spans.begin()) * totals.span_allocations +
        along(spans.end() - span > 1 ? totals.span_allocations : totals.last_span_allocations);
    const bool freed_none = totals.live.blocks == totals.allocated.blocks;
    block.number = least =
        freed_none
            ? least + 1
            : std::clamp<uint64_t>(number, 1, std::max<uint64_t>(totals.allocated.blocks, 1));
  }
}

}  // namespace

std::string Ledger::checkpoint() const {
  Checkpoint<const State&> checkpoint{state_, live_blocks()};
  std::ranges::sort(checkpoint.blocks, {},
                    [](const Block& block) { return std::pair(block.totals, block.number); });
  Block previous;
  for (Block& block : checkpoint.blocks)
    combine(block, std::exchange(previous, block), std::minus());
  std::string message;
  protozero::pbf_writer writer(message);
  ledger::MessageWriter::write(writer, checkpoint);
  return message;
}

uint64_t Ledger::events_before(std::string_view message) {
  return read_message<First<First<uint64_t>>>(message).field.field;
}

Ledger Ledger::restore(std::string_view message) {
  auto checkpoint = read_message<Checkpoint<State>>(message);
  check(checkpoint.state);
  Block previous;
  for (Block& block : checkpoint.blocks) {
    require(block.totals < checkpoint.state.stacks.size(), "a block's stack");
    require(block.layer_totals <= checkpoint.state.layers.size(), "a block's layer");
    combine(block, previous, std::plus());
    previous = block;
  }
  if (std::ranges::all_of(checkpoint.blocks,
                          [](const Block& block) { return block.number == 0; })) {
    complete_format_1(checkpoint.state, checkpoint.blocks);
  }
  Ledger restored;
  restored.state_ = std::move(checkpoint.state);
  restored.rebuild_indexes(checkpoint.blocks);
  return restored;
}

void Ledger::rebuild_indexes(const std::vector<Block>& blocks) {
  const auto insert_new = [](auto& map, const auto& entry) {
    if (map.find(entry.key, entry.group)) throw std::runtime_error("an entry is repeated");
    map.insert(entry);
  };
  for (uint32_t index = 0; index < state_.stacks.size(); ++index) {
    const ledger::StackTotals& totals = state_.stacks[index];
    insert_new(totals_indexes_,
               IndexEntry{totals.stack, group_of(totals.device, totals.memory), index});
  }
  for (uint32_t index = 0; index < state_.calls.size(); ++index) {
    IndexEntry entry = entry_of(state_.calls[index]);
    entry.index = index;
    insert_new(call_indexes_, entry);
  }
  for (uint32_t index = 0; index < state_.layers.size(); ++index) {
    const ledger::LayerTotals& totals = state_.layers[index];
    insert_new(layer_indexes_,
               IndexEntry{totals.layer, group_of(totals.device, Memory::kTensor), index});
  }
  require(blocks.size() <= ledger::kMaxBlocks, "the number of blocks");
  for (const Block& block : blocks) {
    const ledger::StackTotals& totals = state_.stacks[block.totals];
    insert_new(blocks_, BlockEntry{block.address, group_of(totals.device, totals.memory),
                                   block.totals, block.bytes, block.birth, block.number,
                                   block.flags, block.shape, block.layer_totals});
  }
  awaiting_retry_ = std::ranges::any_of(state_.failures, &ledger::Failures::awaiting_retry);
}

}  // namespace vramtrace
