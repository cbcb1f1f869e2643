#include "preload/census/model_trees.h"

#include <utility>

#include "preload/frameworks/layers.h"
#include "preload/stacks/stack_table.h"
#include "preload/writer/records.h"
#include "preload/writer/trace.h"

namespace vramtrace::preload::census {

namespace {

constexpr size_t kDeepestLayer = 32;
constexpr size_t kLongestLayerName = 128;
// A job may never stop making layers. Reading them gets this, and a thousandth of the run.
constexpr uint64_t kTimeForTrees = 250 * kMillisecond;

bool is_model(Heap& heap, Object object) {
  return heap.is_tracked_object(object) && heap.class_of(object).sort == Census::Sort::kModel;
}

void for_each_entry(Heap& heap, Object instance, const char* table, const Heap::VisitNamed& visit) {
  const Object dict = heap.attribute(instance, table);
  if (dict != 0 && has_flag(dict, kIsDict)) heap.for_each_item(dict, visit);
}

// It only reads a flag, of a tensor that its layer keeps alive.
bool is_trainable(uintptr_t tensor) {
  static const auto requires_grad = reinterpret_cast<bool (*)(uintptr_t)>(
      later_definitions("_ZNK3c1010TensorImpl13requires_gradEv").first);
  return requires_grad != nullptr && requires_grad(tensor);
}

void read_weights(Heap& heap, Object instance, uint32_t id, Layer& layer) {
  const auto read_weight = [&](Object name, Object weight) {
    if (!heap.class_of(weight).is_torch) return;
    heap.for_each_native(weight, [&](uintptr_t native) {
      if (heap.torch.kind_of(native) != frameworks::TorchObjects::Kind::kTensor) return;
      const frameworks::TorchObjects::Tensor tensor = heap.torch.read_tensor(native);
      layer.weight_bytes += tensor.layout.bytes;
      if (tensor.layout.dimensions == 2 && heap.ascii(name) == "weight")
        layer.outputs = tensor.layout.first_size;
      if (tensor.block == 0) return;
      trace::write(
          {.address = tensor.block,
           .amount = tensor.layout.bytes,
           .op = Op::kAdopt,
           .flags = static_cast<uint16_t>(kWeight | (is_trainable(native) ? kTrainable : 0)),
           .layer = id});
    });
  };
  for_each_entry(heap, instance, "_parameters", read_weight);
  for_each_entry(heap, instance, "_buffers", read_weight);
}

}  // namespace

void ModelTrees::note_call(Object model) {
  const auto known = layers_then_.find(model);
  if (known != layers_then_.end() && known->second == frameworks::layer_count()) return;
  if (spent_ > kTimeForTrees + now() / 1000) return;
  Heap heap(python_);
  read(heap, model);
  layers_then_[model] = frameworks::layer_count();
}

void ModelTrees::read_moving_models() {
  Heap heap(python_);
  for (const Heap::Frame& frame : heap.running_frames()) {
    if (heap.ascii(field(frame.code, python_.code_name)) != "_apply") continue;
    return read(heap,
                heap.memory.word(frame.address + python_.frame_locals) & ~python::kReferenceTags);
  }
}

// This runs at every call. A layer always has a dict, and Module's constructor puts `training`
// first.
bool ModelTrees::is_in_eval_mode(Object model) const {
  const bool is_managed = python_.minor >= 11 && has_flag(model, kHasManagedDict);
  const auto offset = is_managed ? kManagedDict : field<intptr_t>(type_of(model), kTypeDictOffset);
  const Object dict = offset > 0 || is_managed ? field(model, offset) : 0;
  // Python 3.12 keeps a tagged pointer to the values there, until a dict is needed.
  if (dict == 0 || dict % 2 != 0 || !has_flag(dict, kIsDict)) return false;
  ssize_t position = 0;
  Object name = 0;
  Object value = 0;
  return python_.next_item(dict, &position, &name, &value) != 0 &&
         python_.ascii(name) == "training" && value == python_.false_object;
}

void ModelTrees::read(Heap& heap, Object model) {
  if (!is_model(heap, model)) return;
  const uint64_t start = now();
  deadline_ = start + kTimeForTrees;
  seen_ = {model};
  // A part of a model may be called by itself, and keeps its name.
  const Layer& before = written_[frameworks::layer_id(reinterpret_cast<const void*>(model))];
  read_layer(heap, model, {.parent = before.parent, .name = before.name, .place = before.place}, 0);
  spent_ += now() - start;
}

void ModelTrees::read_layer(Heap& heap, Object instance, Layer layer, size_t depth) {
  const uint32_t id = frameworks::layer_id(reinterpret_cast<const void*>(instance));
  if (id == 0 || depth == kDeepestLayer || now() > deadline_) return;
  layer.type = Heap::class_name(instance);
  read_weights(heap, instance, id, layer);
  if (std::exchange(written_[id], layer) != layer) stack_table::keep(record::encode(id, layer));
  uint32_t place = 0;
  for_each_entry(heap, instance, "_modules", [&](Object name, Object child) {
    if (!is_model(heap, child) || !seen_.insert(child).second) return;
    read_layer(
        heap, child,
        {.parent = id, .name = heap.text(name).substr(0, kLongestLayerName), .place = ++place},
        depth + 1);
  });
}

}  // namespace vramtrace::preload::census
