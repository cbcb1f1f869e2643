// These hooks only leave their arguments where the allocator's hook finds them.
#include "preload/frameworks/operators.h"

#include <span>

#include "preload/base/modules.h"
#include "preload/base/thread_state.h"
#include "preload/frameworks/id_table.h"
#include "preload/frameworks/returned.h"
#include "preload/frameworks/tensor_layout.h"
#include "preload/hooks/export.h"
#include "preload/stacks/hash.h"
#include "preload/stacks/stack_table.h"
#include "preload/writer/records.h"
#include "proto/event.h"

namespace vramtrace::preload::frameworks {

namespace {

// Smaller tensors seldom fill a GPU, and theirs are most of the shapes that a job has.
constexpr uint64_t kLeastBytesWithSizes = 256 << 10;
// Lengths that vary make ever more shapes. The rest of the ids are for dtypes and failures.
constexpr uint32_t kMostShapesWithSizes = 30'000;

// c10::ArrayRef, of int64_t or of SymInt.
struct Sizes {
  const int64_t* values;
  size_t count;
};

// A Tensor is a pointer to its TensorImpl.
using TensorReference = const void* const*;
// An argument that is only passed on, and takes one register or one slot of the stack.
using Word = uint64_t;

// For a tensor that the calling thread is working on.
uint8_t dtype_of_tensor(const void* tensor) {
  const auto word = [](uintptr_t address) { return *reinterpret_cast<const uintptr_t*>(address); };
  return layout_of(reinterpret_cast<uintptr_t>(tensor), word).dtype;
}

ScopedValue<NewTensor> announce(Sizes sizes, int dtype) {
  const bool fits = sizes.count <= Shape::kMostSizes;
  return {
      this_thread.new_tensor,
      {sizes.values, static_cast<uint8_t>(fits ? sizes.count : 0), static_cast<uint8_t>(dtype)}};
}

// A tensor that torch.cat makes ever larger is being added to, and one that another operator makes
// ever larger only follows its input. So this operator is part of a stack.
template <NextSymbol& kNext>
Returned concatenate(const void* tensors, int64_t dimension) {
  const ScopedValue<const char*> running(this_thread.operator_name, "cat");
  return kNext.get<decltype(&concatenate<kNext>)>()(tensors, dimension);
}

template <NextSymbol& kNext>
Returned make_empty(Sizes sizes, void* allocator, Word keys, int8_t dtype, Word format) {
  const auto scope = announce(sizes, dtype + 1);
  return kNext.get<decltype(&make_empty<kNext>)>()(sizes, allocator, keys, dtype, format);
}

template <NextSymbol& kNext>
Returned make_strided(Sizes sizes, Sizes strides, void* allocator, Word keys, int8_t dtype) {
  const auto scope = announce(sizes, dtype + 1);
  return kNext.get<decltype(&make_strided<kNext>)>()(sizes, strides, allocator, keys, dtype);
}

template <NextSymbol& kNext>
const void* resize(TensorReference tensor, Sizes sizes, Word format) {
  const auto scope = announce(sizes, dtype_of_tensor(*tensor));
  return kNext.get<decltype(&resize<kNext>)>()(tensor, sizes, format);
}

template <NextSymbol& kNext>
Returned convert(TensorReference tensor, Word dtype, Word layout, Word device, Word pins,
                 Word is_async, Word format) {
  const ScopedValue source(this_thread.converted, *tensor);
  return kNext.get<decltype(&convert<kNext>)>()(tensor, dtype, layout, device, pins, is_async,
                                                format);
}

template <NextSymbol& kNext>
Returned autocast(Word dtype, TensorReference tensor, Word device) {
  const ScopedValue running(this_thread.in_autocast, true);
  return kNext.get<decltype(&autocast<kNext>)>()(dtype, tensor, device);
}

// clang-format off
// From PyTorch 1.13. torch.stack and its kin call it too.
VRAMTRACE_HOOK(cat, _ZN2at4_ops3cat4callERKN3c108IListRefINS_6TensorEEEl, concatenate);
VRAMTRACE_HOOK(strided, _ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE, make_strided);
VRAMTRACE_HOOK(cached_cast, _ZN2at8autocast11cached_castEN3c1010ScalarTypeERKNS_6TensorENS1_10DeviceTypeE, autocast);
// Releases that have an `optional` of their own have other names for these.
VRAMTRACE_HOOK(empty, _ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE, make_empty);
VRAMTRACE_HOOK(resize_tensor, _ZN2at4_ops7resize_4callERKNS_6TensorEN3c108ArrayRefINS5_6SymIntEEESt8optionalINS5_12MemoryFormatEE, resize);
VRAMTRACE_HOOK(to_copy, _ZN2at4_ops8_to_copy4callERKNS_6TensorESt8optionalIN3c1010ScalarTypeEES5_INS6_6LayoutEES5_INS6_6DeviceEES5_IbEbS5_INS6_12MemoryFormatEE, convert);
// clang-format on

uint16_t shape_id(uint32_t dtype, std::span<const int64_t> sizes, uint32_t most) {
  static constinit IdTable ids;
  Hash hash;
  hash.add(dtype, sizes.size());
  for (const int64_t size : sizes) hash.add(size, 1);
  return ids.id_of(hash.value(), most, [&](uint32_t id) {
    stack_table::keep(record::encode(id, Shape{dtype, {sizes.begin(), sizes.end()}}));
  });
}

}  // namespace

uint16_t new_tensor_shape(uint64_t bytes, bool has_failed) {
  const NewTensor& tensor = this_thread.new_tensor;
  if (tensor.dtype == 0) return 0;
  const uint16_t whole = has_failed || bytes >= kLeastBytesWithSizes
                             ? shape_id(tensor.dtype, {tensor.sizes, tensor.dimensions},
                                        has_failed ? UINT16_MAX : kMostShapesWithSizes)
                             : 0;
  return whole != 0 ? whole : shape_id(tensor.dtype, {}, UINT16_MAX);
}

uint16_t conversion_flag() {
  const ThreadState& thread = this_thread;
  if (thread.converted == nullptr) return 0;
  if (thread.in_autocast) return kAutocastCopy;
  const Dtype from = dtype_of(dtype_of_tensor(thread.converted));
  const Dtype to = dtype_of(thread.new_tensor.dtype);
  return from.is_float && to.is_float && from.bytes < to.bytes ? kUpcast : 0;
}

}  // namespace vramtrace::preload::frameworks
