#include "simulator/pytorch/operands.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "simulator/driver/driver.h"

namespace vramtrace::simulator::pytorch {
namespace {

// Floating-point data seldom decides anything, and would cost most of the time.
constexpr size_t kMostFloats = 1024;

// Of IValue. PyTorch 2.9 moved the last two up by one, onto tags that no operator's argument had.
enum Tag {
  kNoneTag = 0,
  kTensorTag = 1,
  kDoubleTag = 3,
  kIntTag = 5,
  kOldBoolTag = 9,
  kBoolTag = 10,
  kOldListTag = 13,
  kListTag = 14,
};

template <class T>
T at(uintptr_t address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  return value;
}

// A TensorImpl has its storage after the counts of references. Later come the number of dimensions,
// room for five sizes and five strides or a pointer to more, the offset, the number of elements and
// the dtype. Both places differ between releases, and are 0 until the first tensor has shown them.
enum Field { kDimensions = 0, kSizes = 1, kStrides = 6, kOffset = 11, kCount = 12, kDtype = 13 };
std::atomic<uintptr_t> counts_bytes;
std::atomic<uintptr_t> fields_at;

void find_tensor_layout(uintptr_t tensor) {
  const auto third_word = at<uintptr_t>(tensor + 16);
  if (third_word == 0) return;
  const uintptr_t counts = third_word >> 16 != 0 ? 16 : 24;  // An address, or a count.
  for (const uintptr_t start : {counts + 40, counts + 48}) {
    const auto field = [&](size_t index) { return at<uint64_t>(tensor + start + 8 * index); };
    if (field(kDimensions) > 5 || field(kOffset) != 0) continue;
    uint64_t count = 1;
    for (size_t axis = 0; axis < field(kDimensions); ++axis) count *= field(kSizes + axis);
    if (count != field(kCount) || dtype_of(static_cast<uint16_t>(field(kDtype)) + 1).bytes == 0)
      continue;
    counts_bytes = counts;
    fields_at = start;
  }
}

// Calls `use` with a zero of the dtype's C++ type, if it has one.
bool with_type(const Dtype& dtype, const auto& use) {
  const std::string_view name = dtype.name;
  if (name == "int64") return use(int64_t{}), true;
  if (name == "bool" || name == "uint8") return use(uint8_t{}), true;
  if (name == "float32") return use(float{}), true;
  if (name == "int32") return use(int32_t{}), true;
  if (name == "float64") return use(double{}), true;
  if (name == "int16") return use(int16_t{}), true;
  if (name == "int8") return use(int8_t{}), true;
  return false;
}

template <class T>
T narrowed(Number number) {
  if constexpr (std::is_floating_point_v<T>) return static_cast<T>(number);
  return static_cast<T>(std::fabs(number) < 0x1p127L ? static_cast<__int128_t>(number) : 0);
}

bool are_equal(const std::vector<Number>& numbers) {
  return std::ranges::adjacent_find(numbers, std::not_equal_to()) == numbers.end();
}

}  // namespace

Operand::Operand(const IValue& value) {
  const auto payload = reinterpret_cast<uintptr_t>(value.payload);
  const auto become_number = [&](Number number, bool is_float) {
    kind = Kind::kNumber;
    dtype.is_float = is_float;
    elements = {{number}};
  };
  switch (value.tag) {
    case kNoneTag:
      kind = Kind::kNone;
      break;
    case kTensorTag:
      read_tensor(payload);
      break;
    case kDoubleTag:
      become_number(std::bit_cast<double>(payload), true);
      break;
    case kIntTag:
      become_number(static_cast<int64_t>(payload), false);
      break;
    case kOldBoolTag:
    case kBoolTag:
      become_number(payload & 1, false);
      break;
    case kOldListTag:
    case kListTag: {
      if (fields_at == 0) break;
      kind = Kind::kList;
      const auto [first, last] = at<std::array<const IValue*, 2>>(payload + counts_bytes);
      items = Operands(first, last);
      break;
    }
    default:
      break;
  }
}

void Operand::read_tensor(uintptr_t tensor) {
  if (fields_at == 0) find_tensor_layout(tensor);
  const auto storage = fields_at != 0 ? at<uintptr_t>(tensor + counts_bytes) : 0;
  if (storage == 0) return;  // It is undefined, or sparse.
  // A StorageImpl has the data, a deleter with its argument, the device, and the size.
  const auto [data, deleter, argument, device, storage_bytes] =
      at<std::array<uint64_t, 5>>(storage + counts_bytes);
  const auto device_type = static_cast<uint8_t>(device);
  const auto* fields = reinterpret_cast<const int64_t*>(tensor + fields_at);
  dtype = dtype_of(static_cast<uint16_t>(fields[kDtype]) + 1);
  if (device_type > 1 || dtype.bytes == 0) return;  // Neither CPU nor CUDA.

  const int64_t dimensions = fields[kDimensions];
  const bool is_inline = dimensions <= 5;
  const int64_t* first = is_inline ? &fields[kSizes] : at<const int64_t*>(tensor + fields_at + 8);
  const int64_t* first_stride = is_inline ? &fields[kStrides] : first + dimensions;
  sizes.assign(first, first + dimensions);
  strides.assign(first_stride, first_stride + dimensions);
  int64_t last = 0;
  for (int64_t axis = 0; axis < dimensions; ++axis) last += (sizes[axis] - 1) * strides[axis];
  span = count() == 0 ? 0 : (last + 1) * dtype.bytes;
  address = data + fields[kOffset] * dtype.bytes;
  // A subclass such as DTensor has no data, and FSDP takes a parameter's away.
  if (span > 0 && (data == 0 || address + span > data + storage_bytes)) return;
  kind = device_type == 0 ? Kind::kHostTensor : Kind::kDeviceTensor;
}

size_t Operand::count() const {
  return std::accumulate(sizes.begin(), sizes.end(), size_t{1}, std::multiplies<size_t>());
}

bool Operand::is_same_view(const Operand& other) const {
  return is_tensor() && address == other.address && sizes == other.sizes &&
         strides == other.strides;
}

bool Operand::is_computable() const {
  return count() <= (dtype.is_float ? kMostFloats : kMostElements) && span <= kLargestKnown;
}

void Operand::recall() {
  for (Operand& item : items) item.recall();
  if (!is_tensor()) return;
  if (span == 0) return void(elements.emplace());
  std::optional<Contents> contents;
  if (kind == Kind::kDeviceTensor) {
    api([&] { contents = recall_contents(address, span); });
  } else if (is_computable()) {
    contents = {std::string(reinterpret_cast<const char*>(address), span)};
  }
  if (!contents) return;
  std::string& bytes = contents->pattern;
  const bool is_uniform = dtype.bytes % bytes.size() == 0;
  if (!is_uniform && !is_computable()) return;
  while (bytes.size() < (is_uniform ? dtype.bytes : span)) bytes += bytes;
  with_type(dtype, [&]<class T>(T) {
    elements = {{}, contents->certainty};
    for (const size_t offset : is_uniform ? std::vector<size_t>(1) : offsets_of(sizes, strides))
      elements->numbers.push_back(at<T>(reinterpret_cast<uintptr_t>(&bytes[offset * sizeof(T)])));
    if (are_equal(elements->numbers)) elements->numbers.resize(1);
  });
}

void Operand::store(const Result& result) const {
  if (kind != Kind::kDeviceTensor || span == 0) return;
  api([&] {
    const bool has_gaps = span != count() * dtype.bytes;
    std::optional<Contents> contents = has_gaps ? recall_contents(address, span) : Contents();
    forget_contents(address, span);
    if (!result || !contents) return;
    const bool is_uniform = !has_gaps && are_equal(result->numbers);
    if (!is_uniform && !is_computable()) return;
    std::string& bytes = contents->pattern;
    while (has_gaps && bytes.size() < span) bytes += bytes;
    bytes.resize(is_uniform ? dtype.bytes : span);
    contents->certainty = std::max(contents->certainty, result->certainty);
    with_type(dtype, [&]<class T>(T) {
      size_t index = 0;
      for (const size_t offset : is_uniform ? std::vector<size_t>(1) : offsets_of(sizes, strides)) {
        const Number number = (*result)[index++];
        const T element = narrowed<T>(is_flags() ? number != 0 : number);
        std::memcpy(&bytes[offset * sizeof element], &element, sizeof element);
      }
      store_contents(address, span, std::move(*contents));
    });
  });
}

Sizes row_major_strides(const Sizes& sizes) {
  Sizes strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

Sizes broadcast_strides(const Sizes& from, const Sizes& to) {
  const Sizes own = row_major_strides(from);
  Sizes strides(to.size());
  for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    if (from[from.size() - back] != 1) strides[to.size() - back] = own[from.size() - back];
  }
  return strides;
}

std::vector<size_t> offsets_of(const Sizes& sizes, const Sizes& strides) {
  std::vector<size_t> offsets = {0};
  for (size_t axis = sizes.size(); axis-- > 0;) {
    const size_t inner = offsets.size();
    offsets.resize(inner * sizes[axis]);
    for (size_t index = inner; index < offsets.size(); ++index)
      offsets[index] = offsets[index - inner] + strides[axis];
  }
  return offsets;
}

}  // namespace vramtrace::simulator::pytorch
