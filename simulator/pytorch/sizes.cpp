#include "simulator/pytorch/sizes.h"

#include <algorithm>
#include <set>

#include "simulator/driver/driver.h"

namespace vramtrace::simulator::pytorch {
namespace {

// A smaller mask selects among ranks, experts or sequences, and not among tokens or pixels.
constexpr size_t kLeastDataMask = 1024;

bool is_known(const Operand& operand) { return operand.certainty() == Certainty::kKnown; }

int64_t count_selected(const Operand& mask) {
  const auto all = static_cast<int64_t>(mask.count());
  if (!is_known(mask)) return all;
  const std::vector<Number>& numbers = mask.elements.value().numbers;
  const int64_t zeros = std::ranges::count(numbers, 0);
  return numbers.size() == 1 ? all * (1 - zeros) : all - zeros;
}

Sizing sizing_by_mask(const Operand& expanded) {
  // One that is repeated along a model's width is too large to compute, and need not be.
  Operand mask = expanded;
  for (size_t axis = 0; axis < mask.sizes.size(); ++axis) {
    if (mask.strides[axis] == 0) mask.sizes[axis] = 1;
  }
  if (mask.count() != expanded.count()) mask.elements.reset(), mask.recall();
  const auto count = count_selected(mask) * static_cast<int64_t>(expanded.count() / mask.count());
  if (!is_known(mask)) return {count, Caveat::kMadeUpSize};
  // It must select as many in backward(), even if a Triton kernel runs in between.
  api([&] { keep_contents(mask.address, mask.span); });
  return {count,
          mask.count() >= kLeastDataMask ? std::optional(Caveat::kSizeByData) : std::nullopt};
}

Result selected_places(const Operands& in, const Operand& out) {
  const Operand& mask = in.at(0);
  if (out.count() > kMostElements) return std::nullopt;
  const Sizes strides = row_major_strides(mask.sizes);
  Elements result = {{}, is_known(mask) ? Certainty::kKnown : Certainty::kLeaned};
  for (size_t index = 0; index < mask.count(); ++index) {
    if (is_known(mask) && mask.elements.value()[index] == 0) continue;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const size_t place = index / strides[axis] % mask.sizes[axis];
      result.numbers.push_back(place);
    }
  }
  return result;
}

Result distinct_values(const Operands& in, const Operand& /*out*/) {
  if (!is_known(in.at(0))) return std::nullopt;
  const std::vector<Number>& numbers = in[0].elements.value().numbers;
  const std::set<Number> distinct(numbers.begin(), numbers.end());
  return Elements{{distinct.begin(), distinct.end()}};
}

// Every bin gets its share, as every expert of a mixture should.
Result evenly_spread(const Operands& in, const Operand& out) {
  if (out.count() > kMostElements) return std::nullopt;
  Elements result = {{}, Certainty::kLeaned};
  for (size_t bin = 0; bin < out.count(); ++bin) {
    const size_t share = (in.at(0).count() + out.count() - 1 - bin) / out.count();
    result.numbers.push_back(share);
  }
  return result;
}

Result counts_of_values(const Operands& in, const Operand& out) {
  if (in.at(1).is_tensor()) return std::nullopt;  // It has weights.
  if (in[0].certainty() > Certainty::kLeaned || out.count() > kMostElements)
    return evenly_spread(in, out);
  Elements result = {std::vector<Number>(out.count()), in[0].certainty()};
  for (size_t index = 0; index < in[0].count(); ++index)
    ++result.numbers.at(static_cast<size_t>(in[0].elements.value()[index]));
  return result;
}

// Of the overload that turns counts into indices. The others call it.
Result repeated_indices(const Operands& in, const Operand& out) {
  if (in.size() > 2 || !in.at(0).elements || out.count() > kMostElements) return std::nullopt;
  Elements result = {{}, in[0].certainty()};
  for (size_t index = 0; index < in[0].count() && result.numbers.size() < out.count(); ++index) {
    const Number times = std::clamp<Number>(in[0].elements.value()[index], 0, out.count());
    result.numbers.insert(result.numbers.end(), static_cast<size_t>(times), index);
  }
  return result;
}

Result one_in_each_row(const Operands& in, const Operand& out) {
  if (in.at(0).certainty() > Certainty::kLeaned || out.count() > kMostElements) return std::nullopt;
  Elements result = {std::vector<Number>(out.count()), in[0].certainty()};
  for (size_t row = 0; row < in[0].count(); ++row)
    result.numbers.at(row * out.sizes.back() + static_cast<size_t>(in[0].elements.value()[row])) =
        1;
  return result;
}

Result left_uncomputed(const Operands& /*in*/, const Operand& /*out*/) { return std::nullopt; }

bool is_number(const Operand& operand, Number number) {
  return operand.kind == Operand::Kind::kNumber && operand.elements.value()[0] == number;
}

}  // namespace

Sizing sizing_of(std::string_view name, const Operands& in) {
  const Operand& input = in.at(0);
  if (input.kind != Operand::Kind::kDeviceTensor || input.count() == 0) return {};
  const auto all = static_cast<int64_t>(input.count());
  const auto doubt = is_known(input) ? std::nullopt : std::optional(Caveat::kMadeUpSize);
  if (name == "nonzero") {
    return sizing_by_mask(input);
  }
  if (name == "_unique" || name == "_unique2") {
    const Result distinct = distinct_values(in, input);
    return {distinct ? static_cast<int64_t>(distinct->numbers.size()) : all, doubt};
  }
  if (name == "unique_consecutive" && in.at(3).kind == Operand::Kind::kNone) {
    if (doubt) return {all, doubt};
    std::vector<Number> runs = input.elements.value().numbers;
    return {std::unique(runs.begin(), runs.end()) - runs.begin()};
  }
  if (name == "unique_dim" || name == "unique_dim_consecutive") {
    const auto dimensions = static_cast<int64_t>(input.sizes.size());
    const auto axis = static_cast<int64_t>(in.at(1).elements.value()[0]);
    return {input.sizes.at((axis + dimensions) % dimensions), Caveat::kMadeUpSize};
  }
  if (name == "repeat_interleave" && in.size() == 2 && in[1].kind == Operand::Kind::kNone)
    return {input.elements ? std::nullopt : std::optional(all), doubt};
  if (name == "bincount" && is_number(in.at(2), 0)) return {.caveat = doubt};
  if (name == "one_hot" && is_number(in.at(1), -1)) return {.caveat = doubt};
  return {};
}

Rules sizing_rules() {
  return {
      {"nonzero", selected_places},
      {"_unique", distinct_values},
      {"_unique2", distinct_values},
      {"unique_consecutive", left_uncomputed},
      {"unique_dim", left_uncomputed},
      {"unique_dim_consecutive", left_uncomputed},
      {"repeat_interleave", repeated_indices},
      {"bincount", counts_of_values},
      {"histc", evenly_spread},
      {"one_hot", one_in_each_row},
      {"equal", left_uncomputed},
  };
}

}  // namespace vramtrace::simulator::pytorch
