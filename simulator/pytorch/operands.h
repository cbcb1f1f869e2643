// The arguments and results of PyTorch's operators, read from its objects without its headers, and
// their elements as far as the driver remembers them.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "proto/tensors.h"
#include "simulator/driver/contents.h"

namespace vramtrace::simulator::pytorch {

// It holds every int64 and every double exactly.
using Number = long double;

// Larger tensors are computed only if all their elements are equal.
constexpr size_t kMostElements = kLargestKnown / sizeof(int64_t);

struct Elements {
  bool is_uniform() const { return numbers.size() == 1; }
  Number operator[](size_t index) const { return numbers[is_uniform() ? 0 : index]; }

  std::vector<Number> numbers;  // In row-major order, or one for all.
  Certainty certainty = Certainty::kKnown;
};
using Result = std::optional<Elements>;

using Sizes = std::vector<int64_t>;

// c10::IValue
struct IValue {
  const void* payload;
  uint32_t tag;
};

struct Operand {
  enum class Kind { kOther, kNone, kNumber, kList, kHostTensor, kDeviceTensor };

  explicit Operand(const IValue& value);

  bool is_tensor() const { return kind >= Kind::kHostTensor; }
  bool is_flags() const { return dtype.name == "bool"; }
  size_t count() const;
  Certainty certainty() const { return elements ? elements->certainty : Certainty::kUncomputed; }
  bool is_same_view(const Operand& other) const;

  // Fills `elements`, here and in the items.
  void recall();
  // For a device tensor. Without elements it is forgotten.
  void store(const Result& result) const;

  Kind kind = Kind::kOther;
  Dtype dtype;
  uintptr_t address = 0;  // Of the first element.
  size_t span = 0;        // In bytes, from there to the end of the last.
  Sizes sizes;
  Sizes strides;
  Result elements;
  std::vector<Operand> items;  // Of a list.

 private:
  void read_tensor(uintptr_t tensor);
  bool is_computable() const;
};
using Operands = std::vector<Operand>;

Sizes row_major_strides(const Sizes& sizes);
// The strides with which a row-major `from` is read when it is broadcast to `to`.
Sizes broadcast_strides(const Sizes& from, const Sizes& to);
// The offset of each element, in row-major order.
std::vector<size_t> offsets_of(const Sizes& sizes, const Sizes& strides);

}  // namespace vramtrace::simulator::pytorch
