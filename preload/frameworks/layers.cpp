// A layer is no part of a stack: equal layers share their stacks, and would multiply them.
#include "preload/frameworks/layers.h"

#include <array>
#include <atomic>
#include <string_view>

#include "preload/base/modules.h"
#include "preload/census/schedule.h"
#include "preload/cuda/lifetime.h"
#include "preload/frameworks/id_table.h"
#include "preload/hooks/export.h"
#include "preload/stacks/hash.h"
#include "preload/stacks/stack_table.h"
#include "preload/writer/guard.h"
#include "preload/writer/records.h"

namespace vramtrace::preload::frameworks {

namespace {

using python::LiveFrame;

// DataParallel makes new instances at every step. Past this many, each class has one id.
constexpr uint32_t kMostInstances = 50'000;
constexpr uint32_t kMostLayers = 60'000;

constinit IdTable layer_ids;
// The function of Module's that every call goes through, with the instance as its first variable.
constinit std::atomic<const void*> call_code = nullptr;

enum class Use : uint8_t { kUnknown, kNone, kCall, kSetUp };

// A variable that a closure shares is a cell, or up to Python 3.10 nothing.
const void* instance_in(LiveFrame frame) {
  const void* first = frame.first_argument();
  return first != nullptr && std::string_view(python::class_of(first)) != "cell" ? first : nullptr;
}

Use use_of(LiveFrame frame) {
  const bool is_call = frame.runs("_wrapped_call_impl") || frame.runs("_call_impl");
  if ((!is_call && !frame.runs("__init__") && !frame.runs("_apply")) ||
      frame.file().find("/torch/nn/modules/") == std::string::npos ||
      instance_in(frame) == nullptr) {
    return Use::kNone;
  }
  return is_call ? Use::kCall : Use::kSetUp;
}

LiveFrame innermost_use() {
  LiveFrame frame = LiveFrame::innermost();
  while (frame && use_of(frame) == Use::kNone) frame = frame.caller();
  return frame;
}

// Once for each stack.
[[gnu::noinline]] Use examine_stack() {
  for (const python::Frame& frame : python::read_frames()) {
    if (is_inductors_file(frame.file)) census::ask_for_source(frame.file, frame.line);
  }
  const LiveFrame frame = innermost_use();
  const Use use = frame ? use_of(frame) : Use::kNone;
  if (use == Use::kCall) call_code = frame.code();
  return use;
}

uint32_t called_layer(LiveFrame innermost) {
  const void* code = call_code.load(std::memory_order_relaxed);
  const LiveFrame frame = code != nullptr ? innermost.nearest_of(code) : innermost_use();
  // The name proves that no other code object has taken that address.
  if (!frame || !frame.name().ends_with("_call_impl")) return 0;
  if (code == nullptr) call_code = frame.code();
  const void* instance = frame.first_argument();
  return instance != nullptr ? layer_id(instance) : 0;
}

// The layers of the latest autograd nodes. A node is known by its thread and its number there.
class NodeLayers {
 public:
  void set(uint64_t thread, uint64_t number, uint32_t layer) {
    slot_of(thread, number).store(tag_of(thread, number) | layer, std::memory_order_relaxed);
  }

  uint32_t get(uint64_t thread, uint64_t number) {
    const uint64_t layer =
        slot_of(thread, number).load(std::memory_order_relaxed) ^ tag_of(thread, number);
    return layer <= format::kMaxId ? layer : 0;
  }

 private:
  static uint64_t tag_of(uint64_t thread, uint64_t number) {
    Hash hash;
    hash.add(thread, number);
    return hash.value() & ~uint64_t{format::kMaxId};
  }

  std::atomic<uint64_t>& slot_of(uint64_t thread, uint64_t number) {
    constexpr uint64_t kApart = 40'503;
    return slots_[(number + thread * kApart) % slots_.size()];
  }

  std::array<std::atomic<uint64_t>, 1 << 16> slots_ = {};
};

constinit NodeLayers node_layers;

// A node's number follows its counts of references, which take one word or two by the release, and
// its thread lies three words further on. The wrong pair of words matches no node.
uint32_t layer_of_node(const void* node) {
  const auto* words = static_cast<const uint64_t*>(node);
  const uint32_t layer = node_layers.get(words[5], words[2]);
  return layer != 0 ? layer : node_layers.get(words[6], words[3]);
}

template <NextSymbol& kNext>
uint64_t number_node() {
  const uint64_t number = kNext.get<uint64_t (*)()>()();
  if (!cuda::is_tracking() || this_thread.in_recorder) return number;
  guarded([&] {
    static const auto thread = reinterpret_cast<uint64_t (*)()>(
        later_definitions("_ZN2at14RecordFunction15currentThreadIdEv").first);
    const uint32_t layer = thread != nullptr ? called_layer(LiveFrame::innermost()) : 0;
    if (layer != 0) node_layers.set(thread(), number, layer);
  });
  return number;
}

VRAMTRACE_HOOK(next_node, _ZN2at15sequence_number17get_and_incrementEv, number_node);

}  // namespace

uint32_t layer_id(const void* instance) {
  const auto id_within = [&](const void* address, uint32_t most) {
    Hash hash;
    hash.add(python::type_of(instance), reinterpret_cast<uintptr_t>(address));
    return layer_ids.id_of(hash.value(), most, [&](uint32_t id) {
      stack_table::keep(record::encode(id, Layer{python::class_of(instance)}));
    });
  };
  const uint32_t id = id_within(instance, kMostInstances);
  return id != 0 ? id : id_within(nullptr, kMostLayers);
}

uint32_t layer_count() { return layer_ids.count(); }

uint32_t running_layer(StackId stack, LiveFrame innermost) {
  static constinit std::array<std::atomic<Use>, 1 << 19> uses = {};
  if (stack == 0 || stack >= uses.size()) return 0;
  Use use = uses[stack].load(std::memory_order_relaxed);
  if (use == Use::kUnknown) uses[stack] = use = examine_stack();
  if (use == Use::kCall) return called_layer(innermost);
  if (use == Use::kNone) return this_thread.node != nullptr ? layer_of_node(this_thread.node) : 0;
  const LiveFrame frame = innermost_use();
  return frame ? layer_id(instance_in(frame)) : 0;
}

}  // namespace vramtrace::preload::frameworks
