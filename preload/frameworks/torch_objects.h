// PyTorch's tensors and autograd nodes, read for the census.
//
// Holding the GIL does not make them safe: a thread that gave it up may be freeing a graph. So
// nothing here calls PyTorch or follows a pointer. Every word is copied with a read that cannot
// fault, and an object is believed only if its C++ type fits.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_map>

#include "preload/base/modules.h"
#include "preload/base/safe_memory.h"
#include "preload/frameworks/tensor_layout.h"
#include "proto/census.h"

namespace vramtrace::preload::frameworks {

class TorchObjects {
 public:
  enum class Kind : uint8_t { kNone, kTensor, kStorage, kNode };

  struct Tensor {
    uintptr_t block = 0;
    TensorLayout layout;
    uintptr_t gradient = 0;
    uintptr_t node = 0;
  };

  using Visit = std::function<void(uintptr_t)>;

  explicit TorchObjects(SafeMemory& memory);

  // Whether PyTorch has a Python type's tp_traverse, which would follow its pointers.
  bool is_own_code(const void* function) const { return bindings_.contains(function); }

  Kind kind_of(uintptr_t object);
  Tensor read_tensor(uintptr_t tensor);
  uintptr_t block_of_storage(uintptr_t storage);
  // Gives the nodes before this one, and the tensors that it saved.
  void for_each_link(uintptr_t node, const Visit& visit);
  // Gives the words of a custom Function's node, one of which is its ctx.
  void for_each_python_word(uintptr_t node, const Visit& visit);
  // Gives the tensors that are saved in a stretch of an object, or in the vectors there.
  void for_each_saved(uintptr_t begin, uintptr_t end, const Visit& visit);

 private:
  struct Type {
    Kind kind = Kind::kNone;
    bool is_python_node = false;
    bool has_bare_links = false;  // To a leaf or to another node, outside the usual places.
    bool is_shared_block = false;
    bool is_polymorphic = false;
  };

  const Type& type_of(uintptr_t object);
  uintptr_t end_of(uintptr_t node);
  uintptr_t end_of_vector(uintptr_t address);

  SafeMemory& memory_;
  AddressRange bindings_;
  std::unordered_map<uintptr_t, Type> types_;  // By their table of virtual functions.
};

// Of a Python class that has this name, or a base that has.
Census::Sort sort_of_class(std::string_view name);
// Whether the items of a model's attribute pass for attributes of the model.
bool is_model_table(std::string_view attribute);

}  // namespace vramtrace::preload::frameworks
