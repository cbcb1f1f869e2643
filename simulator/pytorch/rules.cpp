// Rules for the operators that reduce or make elements.

#include "simulator/pytorch/rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "simulator/pytorch/sizes.h"

namespace vramtrace::simulator::pytorch {
namespace {

using Fold = Number (*)(Number, Number);

// A reduction to one element takes all axes. Any other names its own in the second argument.
Result reduce(const Operands& in, const Operand& out, const Result& input, Fold fold, bool adds) {
  const Sizes& sizes = in.at(0).sizes;
  if (!input || in[0].count() == 0) return std::nullopt;
  Elements result = {{}, input->certainty};
  if (input->is_uniform()) {
    const size_t group = in[0].count() / out.count();
    const Number number = (*input)[0];
    result.numbers = {adds ? number * group : fold(number, number)};
    return result;
  }
  Sizes kept = out.count() == 1 ? Sizes(sizes.size(), 1) : sizes;
  if (out.count() > 1) {
    for (const Operand& axis :
         in.at(1).kind == Operand::Kind::kList ? in[1].items : Operands{in[1]})
      kept.at(axis_in(axis, sizes)) = 1;
  }
  std::vector<std::optional<Number>> folded(out.count());
  size_t index = 0;
  for (const size_t offset : offsets_of(sizes, broadcast_strides(kept, sizes))) {
    const Number number = (*input)[index++];
    std::optional<Number>& so_far = folded.at(offset);
    so_far = fold(so_far.value_or(adds ? 0 : number), number);
  }
  for (const auto& number : folded) result.numbers.push_back(number.value());
  return result;
}

Result sum_of(const Operands& in, const Operand& out) {
  // Uncomputed integers that are added up are most often a mask of tokens.
  const Result input = in.at(0).elements || in[0].dtype.is_float || in[0].is_flags()
                           ? as_numbers(in[0])
                           : Elements{{1}, Certainty::kPlaceholder};
  return reduce(in, out, input, [](Number a, Number b) { return a + b; }, true);
}

Result mean_of(const Operands& in, const Operand& out) {
  Result result = sum_of(in, out);
  if (!result) return result;
  for (Number& number : result->numbers) number = number * out.count() / in[0].count();
  return result;
}

// Of a whole uncomputed tensor, any() asks "is something wrong?" or "is something left to redo?".
// Along an axis it makes another mask.
Rule quantifier(bool is_any, Fold fold) {
  return [=](const Operands& in, const Operand& out) -> Result {
    if (in.at(0).certainty() > Certainty::kLeaned) return leaned(!is_any || !out.sizes.empty());
    return reduce(in, out, in[0].elements, fold, false);
  };
}

Rule extreme(bool is_maximum, Fold fold) {
  return [=](const Operands& in, const Operand& out) -> Result {
    const bool has_two_tensors = in.size() > 1 && in[1].is_tensor();
    if (has_two_tensors) return std::nullopt;
    if (in.at(0).is_flags()) return quantifier(is_maximum, fold)(in, out);
    return reduce(in, out, in[0].elements, fold, false);
  };
}

Result running_sum(const Operands& in, const Operand& out) {
  const Result input = as_numbers(in.at(0));
  if (!input || out.count() > kMostElements || out.sizes.empty()) return std::nullopt;
  const size_t axis = axis_in(in.at(1), out.sizes);
  const size_t stride = row_major_strides(out.sizes)[axis];
  Elements result = {{}, input->certainty};
  for (size_t index = 0; index < out.count(); ++index) {
    const bool is_first = index / stride % out.sizes[axis] == 0;
    result.numbers.push_back((*input)[index] + (is_first ? 0 : result.numbers[index - stride]));
  }
  return result;
}

Result range_of(const Operands& in, const Operand& out) {
  // The other overloads call the one with a start, an end, a step and a tensor to fill.
  if (in.size() != 4 || out.count() > kMostElements) return std::nullopt;
  Elements result;
  for (size_t index = 0; index < out.count(); ++index)
    result.numbers.push_back(number_in(in[0]) + number_in(in[2]) * index);
  return result;
}

// The upper bound comes last among the numbers, and is never reached.
Result highest_random(const Operands& in, const Operand& /*out*/) {
  const Operand& bound = in.at(in.size() - 2);
  if (bound.kind != Operand::Kind::kNumber) return std::nullopt;
  return Elements{{number_in(bound) - 1}, Certainty::kPlaceholder};
}

// A single draw is a coin, as for dropping a layer. The highest keeps the layer.
Result highest_draw(const Operands& in, const Operand& out) {
  return out.count() == 1 ? Result(leaned(number_in(in.at(2)) - 1e-6)) : std::nullopt;
}

Result equal_chances(const Operands& in, const Operand& out) {
  return Elements{{Number{1} / out.sizes.at(axis_in(in.at(1), out.sizes))},
                  Certainty::kPlaceholder};
}

Rules all_rules() {
  const Fold larger = [](Number a, Number b) { return std::isnan(b) ? b : std::max(a, b); };
  const Fold smaller = [](Number a, Number b) { return std::isnan(b) ? b : std::min(a, b); };
  Rules all = {
      {"sum", sum_of},
      {"mean", mean_of},
      {"any", quantifier(true, [](Number a, Number b) -> Number { return a != 0 || b != 0; })},
      {"all", quantifier(false, [](Number a, Number b) -> Number { return a != 0 && b != 0; })},
      {"max", extreme(true, larger)},
      {"amax", extreme(true, larger)},
      {"min", extreme(false, smaller)},
      {"amin", extreme(false, smaller)},
      {"aminmax", extreme(false, smaller)},
      {"aminmax.1", extreme(true, larger)},
      {"cumsum", running_sum},
      {"arange", range_of},
      {"random", highest_random},
      {"uniform", highest_draw},
      {"_softmax", equal_chances},
      {"linalg_vector_norm", [](const Operands&, const Operand&) { return leaned(1); }},
  };
  all.merge(elementwise_rules());
  all.merge(moving_rules());
  all.merge(sizing_rules());
  return all;
}

}  // namespace

Number number_in(const Operand& operand) { return operand.elements.value().numbers.at(0); }

size_t axis_in(const Operand& operand, const Sizes& sizes) {
  const auto dimensions = static_cast<int64_t>(std::max<size_t>(sizes.size(), 1));
  return (static_cast<int64_t>(number_in(operand)) + dimensions) % dimensions;
}

const Rules& rules() {
  static const Rules& all = *new Rules(all_rules());
  return all;
}

}  // namespace vramtrace::simulator::pytorch
