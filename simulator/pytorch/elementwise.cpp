// Rules for the operators that work on each element by itself.

#include <algorithm>
#include <cmath>

#include "simulator/pytorch/rules.h"

namespace vramtrace::simulator::pytorch {
namespace {

using Numbers = std::array<Number, 3>;
using Formula = Number (*)(const Numbers&);

// Applies `formula` to the first `count` operands, broadcast to the result's sizes.
Result broadcast(std::span<const Operand> in, size_t count, const Operand& out, Formula formula) {
  if (in.size() < count) return std::nullopt;
  std::vector<Elements> inputs;
  Elements result;
  for (const Operand& operand : in.first(count)) {
    Result elements = out.is_flags() ? operand.elements : as_numbers(operand);
    if (!elements) return std::nullopt;
    result.certainty = std::max(result.certainty, elements->certainty);
    inputs.push_back(std::move(*elements));
  }
  if (out.is_flags() && result.certainty == Certainty::kPlaceholder) return std::nullopt;
  const size_t size = std::ranges::all_of(inputs, &Elements::is_uniform) ? 1 : out.count();
  if (size > kMostElements) return std::nullopt;
  std::array<std::vector<size_t>, 3> offsets;
  for (size_t at = 0; at < count; ++at) {
    if (!inputs[at].is_uniform())
      offsets[at] = offsets_of(out.sizes, broadcast_strides(in[at].sizes, out.sizes));
  }
  for (size_t index = 0; index < size; ++index) {
    Numbers numbers = {};
    for (size_t at = 0; at < count; ++at)
      numbers[at] = inputs[at][offsets[at].empty() ? 0 : offsets[at][index]];
    result.numbers.push_back(formula(numbers));
  }
  return result;
}

Rule each(size_t count, Formula formula) {
  return [=](const Operands& in, const Operand& out) { return broadcast(in, count, out, formula); };
}

// A test that comes out as `otherwise` for uncomputed numbers.
Rule leaning(bool otherwise, size_t count, Formula formula) {
  return [=](const Operands& in, const Operand& out) -> Result {
    return broadcast(in, count, out, formula).value_or(leaned(otherwise));
  };
}

// An uncomputed number equals itself and nothing else: no NaN, no padding, no end of a sequence.
Rule equality(bool wants_equal, Formula formula) {
  return [=](const Operands& in, const Operand& out) {
    return leaning(in.at(0).is_same_view(in.at(1)) == wants_equal, 2, formula)(in, out);
  };
}

// `absorbing` in one operand settles the result, whatever the other holds.
Rule absorbed_by(Number absorbing, Formula formula) {
  return [=](const Operands& in, const Operand& out) -> Result {
    Result settled;
    for (const Operand* operand : {&in.at(0), &in.at(1)}) {
      const Result& elements = operand->elements;
      if (!elements || !elements->is_uniform() || (*elements)[0] != absorbing) continue;
      if (!settled || elements->certainty < settled->certainty) settled = elements;
    }
    const bool holds = absorbing == 0 ? !out.dtype.is_float : out.is_flags();
    return settled && holds ? settled : broadcast(in, 2, out, formula);
  };
}

int64_t bits(Number number) { return static_cast<int64_t>(number); }

Result copy_of(const Operands& in, const Operand& out) {
  return broadcast(std::span(in).subspan(1), 1, out, [](const Numbers& x) { return x[0]; });
}

Result clamped(Operands in, const Operand& out) {
  if (in.at(1).kind == Operand::Kind::kNone) in[1].elements = {{-HUGE_VALL}};
  if (in.at(2).kind == Operand::Kind::kNone) in[2].elements = {{HUGE_VALL}};
  return broadcast(in, 3, out,
                   [](const Numbers& x) { return std::min(std::max(x[0], x[1]), x[2]); });
}

// The name of the rounding is not read, so negative numbers are left out: both kinds agree on the
// rest.
Result quotient(const Operands& in, const Operand& out) {
  Result result = broadcast(in, 2, out, [](const Numbers& x) { return x[0] / x[1]; });
  if (!result || in.size() < 3 || in[2].kind != Operand::Kind::kOther) return result;
  for (Number& number : result->numbers) {
    if (number < 0) return std::nullopt;
    number = std::floor(number);
  }
  return result;
}

Result is_in(const Operands& in, const Operand& /*out*/) {
  const bool inverts = in.at(3).elements.value_or(Elements{{0}})[0] != 0;
  const Certainty certainty = std::max(in[0].certainty(), in[1].certainty());
  if (certainty > Certainty::kLeaned) return leaned(inverts);
  std::vector<Number> set = in[1].elements.value().numbers;
  std::ranges::sort(set);
  Elements result = {{}, certainty};
  for (const Number number : in[0].elements.value().numbers)
    result.numbers.push_back(std::ranges::binary_search(set, number) != inverts);
  return result;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the whole of an expression.
#define FORMULA(expression) [](const Numbers& x) -> Number { return expression; }

Rules elementwise_rules() {
  return {
      {"fill", copy_of},
      {"copy", copy_of},
      {"add", each(3, FORMULA(x[0] + x[1] * x[2]))},
      {"sub", each(3, FORMULA(x[0] - x[1] * x[2]))},
      {"mul", absorbed_by(0, FORMULA(x[0] * x[1]))},
      {"div", quotient},
      {"floor_divide", each(2, FORMULA(std::floor(x[0] / x[1])))},
      {"remainder", each(2, FORMULA(x[0] - x[1] * std::floor(x[0] / x[1])))},
      {"reciprocal", each(1, FORMULA(1 / x[0]))},
      {"fmod", each(2, FORMULA(std::fmod(x[0], x[1])))},
      {"pow", each(2, FORMULA(std::pow(x[0], x[1])))},
      {"sqrt", each(1, FORMULA(std::sqrt(x[0])))},
      {"sign", each(1, FORMULA((x[0] > 0) - (x[0] < 0)))},
      {"trunc", each(1, FORMULA(std::trunc(x[0])))},
      {"round",
       [](const Operands& in, const Operand& out) {
         const bool has_decimals = in.size() > 1 && !in[1].is_tensor();
         return has_decimals ? std::nullopt : broadcast(in, 1, out, FORMULA(std::rint(x[0])));
       }},
      {"__lshift__", each(2, FORMULA(x[0] * std::exp2(x[1])))},
      {"__rshift__", each(2, FORMULA(std::floor(x[0] / std::exp2(x[1]))))},
      {"neg", each(1, FORMULA(-x[0]))},
      {"abs", each(1, FORMULA(std::fabs(x[0])))},
      {"ceil", each(1, FORMULA(std::ceil(x[0])))},
      {"floor", each(1, FORMULA(std::floor(x[0])))},
      {"maximum", each(2, FORMULA(std::max(x[0], x[1])))},
      {"minimum", each(2, FORMULA(std::min(x[0], x[1])))},
      {"clamp_min", each(2, FORMULA(std::max(x[0], x[1])))},
      {"clamp_max", each(2, FORMULA(std::min(x[0], x[1])))},
      {"clamp", clamped},
      {"where", each(3, FORMULA(x[0] != 0 ? x[1] : x[2]))},
      {"masked_fill", each(3, FORMULA(x[1] != 0 ? x[2] : x[0]))},

      {"eq", equality(true, FORMULA(x[0] == x[1]))},
      {"ne", equality(false, FORMULA(x[0] != x[1]))},
      {"isin", is_in},
      {"isnan", leaning(false, 1, FORMULA(std::isnan(x[0])))},
      {"isinf", leaning(false, 1, FORMULA(std::isinf(x[0]) != 0))},
      {"isposinf", leaning(false, 1, FORMULA(x[0] == HUGE_VALL))},
      {"isneginf", leaning(false, 1, FORMULA(x[0] == -HUGE_VALL))},
      {"lt", each(2, FORMULA(x[0] < x[1]))},
      {"le", each(2, FORMULA(x[0] <= x[1]))},
      {"gt", each(2, FORMULA(x[0] > x[1]))},
      {"ge", each(2, FORMULA(x[0] >= x[1]))},

      {"bitwise_and", absorbed_by(0, FORMULA(bits(x[0]) & bits(x[1])))},
      {"bitwise_or", absorbed_by(1, FORMULA(bits(x[0]) | bits(x[1])))},
      {"bitwise_xor", each(2, FORMULA(bits(x[0]) ^ bits(x[1])))},
      {"bitwise_not",
       [](const Operands& in, const Operand& out) {
         return out.is_flags() ? broadcast(in, 1, out, FORMULA(x[0] == 0))
                               : broadcast(in, 1, out, FORMULA(~bits(x[0])));
       }},
      {"logical_and", absorbed_by(0, FORMULA(x[0] != 0 && x[1] != 0))},
      {"logical_or", absorbed_by(1, FORMULA(x[0] != 0 || x[1] != 0))},
      {"logical_xor", each(2, FORMULA((x[0] != 0) != (x[1] != 0)))},
      {"logical_not", each(1, FORMULA(x[0] == 0))},
  };
}

}  // namespace vramtrace::simulator::pytorch
