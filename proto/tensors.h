// What a trace says of tensors and of the models that make them. Shape and Layer are the messages
// of those names in trace.proto, which says what each field means.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vramtrace {

struct Dtype {
  std::string_view name;  // As PyTorch spells it after "torch.". Empty when unknown.
  uint8_t bytes = 0;
  bool is_float = false;
};

// A trace stores one more than PyTorch's number for a dtype, and 0 when it is unknown.
inline constexpr Dtype dtype_of(uint32_t number) {
  constexpr std::array<Dtype, 31> kDtypes = {{
      {},
      {"uint8", 1},
      {"int8", 1},
      {"int16", 2},
      {"int32", 4},
      {"int64", 8},
      {"float16", 2, true},
      {"float32", 4, true},
      {"float64", 8, true},
      {"complex32", 4},
      {"complex64", 8},
      {"complex128", 16},
      {"bool", 1},
      {"qint8", 1},
      {"quint8", 1},
      {"qint32", 4},
      {"bfloat16", 2, true},
      {"quint4x2", 1},
      {"quint2x4", 1},
      {"bits1x8", 1},
      {"bits2x4", 1},
      {"bits4x2", 1},
      {"bits8", 1},
      {"bits16", 2},
      {"float8_e5m2", 1, true},
      {"float8_e4m3fn", 1, true},
      {"float8_e5m2fnuz", 1, true},
      {"float8_e4m3fnuz", 1, true},
      {"uint16", 2},
      {"uint32", 4},
      {"uint64", 8},
  }};
  return number < kDtypes.size() ? kDtypes[number] : Dtype();
}

struct Shape {
  static constexpr size_t kMostSizes = 16;

  uint32_t dtype = 0;
  std::vector<uint64_t> sizes;
};

struct Layer {
  std::string type;
  uint32_t parent = 0;
  std::string name;
  uint32_t place = 0;
  uint64_t weight_bytes = 0;
  uint64_t outputs = 0;

  bool operator==(const Layer&) const = default;
};

// Inductor names a file by a hash of 51 letters, and its folder by the first two of them.
inline bool is_inductors_file(std::string_view path) {
  constexpr size_t kHashLetters = 51;
  constexpr size_t kTail = std::string_view("/xx/c.py").size() + kHashLetters;
  if (path.size() < kTail || !path.ends_with(".py")) return false;
  const std::string_view tail = path.substr(path.size() - kTail);
  const std::string_view hash = tail.substr(5, kHashLetters);
  return tail[0] == '/' && tail.substr(3, 2) == "/c" && hash.starts_with(tail.substr(1, 2)) &&
         hash.find_first_not_of("abcdefghijklmnopqrstuvwxyz234567") == std::string_view::npos;
}

}  // namespace vramtrace
