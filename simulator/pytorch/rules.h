// What PyTorch's operators give on the simulator. Small tensors whose inputs are known are
// computed. Where they are not, a rule leans to the result that takes most memory.
// docs/simulator.md has the table of those rules.
#pragma once

#include <functional>
#include <string_view>
#include <unordered_map>

#include "simulator/pytorch/operands.h"

namespace vramtrace::simulator::pytorch {

// Gives the elements of an operator's first result, or nothing when they are uncomputed. It may
// throw std::out_of_range for an overload that has other arguments.
using Rule = std::function<Result(const Operands& in, const Operand& out)>;
// By the name without "aten::" and the underscore of an in-place form. Only operators that launch
// kernels themselves need one: the others are made of those. "NAME.1" gives the second result.
using Rules = std::unordered_map<std::string_view, Rule>;

const Rules& rules();
Rules elementwise_rules();
Rules moving_rules();

Number number_in(const Operand& operand);
// Counted from the first, though the operand may count from the last.
size_t axis_in(const Operand& operand, const Sizes& sizes);

inline Elements leaned(Number number) { return {{number}, Certainty::kLeaned}; }

// In arithmetic, an uncomputed mask selects everything.
inline Result as_numbers(const Operand& operand) {
  return !operand.elements && operand.is_flags() ? leaned(1) : operand.elements;
}

}  // namespace vramtrace::simulator::pytorch
