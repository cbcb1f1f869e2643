#include "preload/frameworks/torch_objects.h"

#include <algorithm>
#include <string>

namespace vramtrace::preload::frameworks {

namespace {

constexpr uintptr_t kWord = sizeof(uintptr_t);

// Offsets. Each pointer that they lead to is checked, so a release that moves one finds nothing.
constexpr uintptr_t kReferences = 8;  // In a TensorImpl.
constexpr uintptr_t kStorage = 16;
constexpr uintptr_t kAutograd = 24;
constexpr uintptr_t kBlock = 16;     // In a StorageImpl.
constexpr uintptr_t kGradient = 40;  // In an AutogradMeta.
constexpr uintptr_t kNode = 48;

constexpr uintptr_t kLargestNode = 2048;
constexpr uintptr_t kLargestVector = 1 << 20;

}  // namespace

TorchObjects::TorchObjects(SafeMemory& memory) : memory_(memory) {
  for_each_module([&](const Module& module) {
    if (!module.file_name().starts_with("libtorch_python")) return false;
    bindings_ = module.range();
    return true;
  });
}

// A type's description lies just before its table of virtual functions. It has a name, and then
// the description of its base.
const TorchObjects::Type& TorchObjects::type_of(uintptr_t object) {
  constexpr int kMostBases = 6;
  constexpr size_t kLongestName = 64;
  const uintptr_t table = memory_.word(object);
  const auto [known, is_new] = types_.try_emplace(table);
  Type& type = known->second;
  if (!is_new) return type;
  uintptr_t description = memory_.word(table - kWord);
  const uintptr_t its_own = memory_.word(memory_.word(description) - kWord);
  type.is_polymorphic =
      memory_.text(memory_.word(its_own + kWord), kLongestName).starts_with("N10__cxxabiv1");
  for (int depth = 0; type.is_polymorphic && type.kind == Kind::kNone && depth < kMostBases;
       ++depth) {
    const std::string name = memory_.text(memory_.word(description + kWord), kLongestName);
    if (name == "N3c1010TensorImplE") type.kind = Kind::kTensor;
    if (name == "N3c1011StorageImplE") type.kind = Kind::kStorage;
    // Node is abstract: only one that is being destroyed has that type.
    if (name == "N5torch8autograd4NodeE" && depth > 0) type.kind = Kind::kNode;
    type.is_python_node |= name == "N5torch8autograd6PyNodeE";
    type.has_bare_links |=
        name == "N5torch8autograd14AccumulateGradE" || name == "N5torch8autograd10CopySlicesE";
    type.is_shared_block |= name.starts_with("St23_Sp_counted_ptr_inplace");
    description = memory_.word(description + 2 * kWord);
  }
  return type;
}

TorchObjects::Kind TorchObjects::kind_of(uintptr_t object) {
  const Kind kind = type_of(object).kind;
  const bool is_counted = kind == Kind::kTensor || kind == Kind::kStorage;
  return is_counted && memory_.word(object + kReferences) == 0 ? Kind::kNone : kind;
}

TorchObjects::Tensor TorchObjects::read_tensor(uintptr_t tensor) {
  Tensor read = {block_of_storage(memory_.word(tensor + kStorage)),
                 layout_of(tensor, [&](uintptr_t at) { return memory_.word(at); })};
  const uintptr_t autograd = memory_.word(tensor + kAutograd);
  if (!type_of(autograd).is_polymorphic) return read;
  const auto checked = [&](uintptr_t offset, Kind kind) {
    const uintptr_t object = memory_.word(autograd + offset);
    return kind_of(object) == kind ? object : 0;
  };
  read.gradient = checked(kGradient, Kind::kTensor);
  read.node = checked(kNode, Kind::kNode);
  return read;
}

uintptr_t TorchObjects::block_of_storage(uintptr_t storage) {
  return kind_of(storage) == Kind::kStorage ? memory_.word(storage + kBlock) : 0;
}

// glibc's malloc keeps a size before each block. With another allocator, the next object that has a
// type is the bound.
uintptr_t TorchObjects::end_of(uintptr_t node) {
  const uintptr_t start = type_of(node - 2 * kWord).is_shared_block ? node - 2 * kWord : node;
  const uintptr_t size = memory_.word(start - kWord) & ~uintptr_t{7};
  const bool next_says_used = (memory_.word(start + size - kWord) & 1) != 0;
  if (size > 0 && size <= kLargestNode && size % 16 == 0 && next_says_used)
    return start + size - kWord;
  uintptr_t end = node + kWord;
  while (end < node + kLargestNode && !type_of(end).is_polymorphic) end += kWord;
  return end;
}

// 0 unless the three words there look like a std::vector with items.
uintptr_t TorchObjects::end_of_vector(uintptr_t address) {
  const uintptr_t begin = memory_.word(address);
  const uintptr_t end = memory_.word(address + kWord);
  const uintptr_t limit = memory_.word(address + 2 * kWord);
  const bool fits = begin != 0 && begin < end && end <= limit && limit - begin <= kLargestVector;
  return fits && (begin | end | limit) % kWord == 0 ? end : 0;
}

void TorchObjects::for_each_link(uintptr_t node, const Visit& visit) {
  // The edges are a node's first vector. Room for optional values follows, which may hold anything.
  constexpr uintptr_t kPastEdges = 160;
  for (uintptr_t at = node + kWord; at < node + kPastEdges; at += kWord) {
    const uintptr_t end = end_of_vector(at);
    bool has_edges = false;
    for (uintptr_t edge = memory_.word(at); edge < end; edge += kWord) {
      if (kind_of(memory_.word(edge)) != Kind::kNode) continue;
      has_edges = true;
      visit(memory_.word(edge));
    }
    if (has_edges) break;
  }
  const uintptr_t end = end_of(node);
  for_each_saved(node + kPastEdges, end, visit);
  if (!type_of(node).has_bare_links) return;
  constexpr uintptr_t kLastFields = 4 * kWord;
  for (uintptr_t at = end - kLastFields; at < end; at += kWord) {
    if (kind_of(memory_.word(at)) != Kind::kNone) visit(memory_.word(at));
  }
}

void TorchObjects::for_each_python_word(uintptr_t node, const Visit& visit) {
  if (!type_of(node).is_python_node) return;
  const uintptr_t end = end_of(node);
  for (uintptr_t at = node + kWord; at < end; at += kWord) visit(memory_.word(at));
}

void TorchObjects::for_each_saved(uintptr_t begin, uintptr_t end, const Visit& visit) {
  // A SavedVariable is a tensor and then a shared pointer, which only forward-mode autograd sets.
  const auto look_at = [&](uintptr_t at) {
    const uintptr_t tensor = memory_.word(at);
    if (tensor != 0 && memory_.word(at + kWord) == 0 && memory_.word(at + 2 * kWord) == 0 &&
        kind_of(tensor) == Kind::kTensor) {
      visit(tensor);
    }
  };
  for (uintptr_t at = begin; at < end; at += kWord) {
    look_at(at);
    const uintptr_t items_end = end_of_vector(at);
    const uintptr_t items = memory_.word(at);
    // Unrelated pointers may look like a vector, but not like one that begins with a saved tensor.
    if (items_end == 0 || kind_of(memory_.word(items)) != Kind::kTensor) continue;
    for (uintptr_t item = items; item < items_end; item += kWord) look_at(item);
  }
}

Census::Sort sort_of_class(std::string_view name) {
  if (name == "Parameter") return Census::Sort::kParameter;
  if (name == "torch._C.TensorBase" || name == "torch._C._TensorBase") return Census::Sort::kTensor;
  if (name == "torch._C._FunctionBase") return Census::Sort::kContext;
  if (name == "Metric") return Census::Sort::kMetric;  // torchmetrics' and Ignite's have reset().
  if (name == "Module") return Census::Sort::kModel;
  return name == "Optimizer" ? Census::Sort::kOptimizer : Census::Sort::kOther;
}

bool is_model_table(std::string_view attribute) {
  return attribute == "_modules" || attribute == "_parameters" || attribute == "_buffers";
}

}  // namespace vramtrace::preload::frameworks
