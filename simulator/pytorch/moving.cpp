// Rules for the operators that move, pick or order elements.

#include <algorithm>
#include <numeric>

#include "simulator/pytorch/rules.h"

namespace vramtrace::simulator::pytorch {
namespace {

Result concatenation(const Operands& in, const Operand& out) {
  if (out.count() > kMostElements || in.at(0).kind != Operand::Kind::kList) return std::nullopt;
  if (!std::ranges::all_of(in[0].items, [](auto& part) { return part.elements.has_value(); }))
    return std::nullopt;
  const size_t axis = axis_in(in.at(1), out.sizes);
  const size_t rows = out.count() / (row_major_strides(out.sizes).at(axis) * out.sizes[axis]);
  Elements result;
  for (size_t row = 0; row < rows; ++row) {
    for (const Operand& part : in[0].items) {
      const size_t width = part.count() / rows;
      result.certainty = std::max(result.certainty, part.certainty());
      for (size_t index = row * width; index < (row + 1) * width; ++index)
        result.numbers.push_back(part.elements.value()[index]);
    }
  }
  return result;
}

// Wherever they go, equal elements stay equal.
Result rearranged(const Operands& in, const Operand& /*out*/) {
  const Result& input = in.at(0).elements;
  return input && input->is_uniform() ? input : std::nullopt;
}

// Takes each element of the result from the first operand, at the row-major index that `source`
// gives.
Result picked(const Operands& in, const Operand& out, Certainty of_places, const auto& source) {
  if (Result same = rearranged(in, out)) return same;
  const Result& input = in[0].elements;
  if (!input || of_places == Certainty::kUncomputed || out.count() > kMostElements)
    return std::nullopt;
  Elements result = {{}, std::max(input->certainty, of_places)};
  for (size_t index = 0; index < out.count(); ++index)
    result.numbers.push_back(input->numbers.at(source(index)));
  return result;
}

int64_t place_in(const Operand& places, size_t index, int64_t size) {
  return (static_cast<int64_t>(places.elements.value()[index]) + size) % size;
}

Result selected_along_axis(const Operands& in, const Operand& out) {
  const size_t axis = axis_in(in.at(1), out.sizes);
  const size_t inner = row_major_strides(out.sizes).at(axis);
  const int64_t size = in[0].sizes.at(axis);
  return picked(in, out, in.at(2).certainty(), [&](size_t index) {
    const int64_t place = place_in(in[2], index / inner % out.sizes[axis], size);
    return (index / inner / out.sizes[axis] * size + place) * inner + index % inner;
  });
}

// `place_of` gives the place along an axis from the one that the result's element has there.
Result picked_by_axis(const Operands& in, const Operand& out, Certainty certainty,
                      const auto& place_of) {
  const Sizes own = row_major_strides(out.sizes);
  const Sizes source = row_major_strides(in.at(0).sizes);
  return picked(in, out, certainty, [&](size_t index) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < own.size(); ++axis)
      offset += place_of(index, axis, index / own[axis] % out.sizes[axis]) * source.at(axis);
    return offset;
  });
}

Result gathered(const Operands& in, const Operand& out) {
  const size_t along = axis_in(in.at(1), out.sizes);
  return picked_by_axis(
      in, out, in.at(2).certainty(), [&](size_t index, size_t axis, int64_t place) {
        return axis == along ? place_in(in[2], index, in[0].sizes.at(axis)) : place;
      });
}

Result flipped(const Operands& in, const Operand& out) {
  std::vector<bool> flips(out.sizes.size());
  for (const Operand& axis : in.at(1).items) flips.at(axis_in(axis, out.sizes)) = true;
  return picked_by_axis(in, out, Certainty::kKnown, [&](size_t, size_t axis, int64_t place) {
    return flips[axis] ? out.sizes[axis] - 1 - place : place;
  });
}

// x[places], x[:, places] or x[rows, columns]: neighbouring axes, by tensors of one size or a mask.
Result indexed(const Operands& in, const Operand& out) {
  if (Result same = rearranged(in, out); same || !in[0].elements) return same;
  const Operands& all = in.at(1).items;
  const size_t first = std::ranges::find_if(all, &Operand::is_tensor) - all.begin();
  const Sizes strides = row_major_strides(in[0].sizes);
  std::vector<int64_t> offsets(all.at(first).is_flags() ? 0 : all[first].count());
  size_t last = all.size() - 1;
  Certainty certainty = Certainty::kKnown;
  for (size_t axis = first; axis < all.size(); ++axis) {
    const Operand& places = all[axis];
    certainty = std::max(certainty, places.certainty());
    if (!places.elements || places.sizes != all[first].sizes) return std::nullopt;
    if (places.is_flags() && (all.size() > first + 1 || certainty != Certainty::kKnown)) return {};
    if (places.is_flags()) last = first + places.sizes.size() - 1;
    for (size_t index = 0; index < places.count(); ++index) {
      if (!places.is_flags()) {
        offsets.at(index) += place_in(places, index, in[0].sizes.at(axis)) * strides[axis];
      } else if ((*places.elements)[index] != 0) {
        offsets.push_back(static_cast<int64_t>(index) * strides.at(last));
      }
    }
  }
  const size_t inner = strides.at(last);
  return picked(in, out, certainty, [&](size_t index) {
    const size_t outer = index / inner / offsets.size();
    return outer * strides[first] * in[0].sizes[first] + offsets[index / inner % offsets.size()] +
           index % inner;
  });
}

// The first of each row along an axis, in order, or their places. Where uncomputed scores choose
// more often than they have choices, as a router does among experts, the choices take turns.
Result ranked(const Operand& input, const Operand& out, size_t axis, bool descends, bool places) {
  if (out.count() > kMostElements || input.sizes.empty()) return std::nullopt;
  const size_t size = input.sizes.at(axis);
  const size_t inner = row_major_strides(input.sizes)[axis];
  const size_t kept = out.count() / (input.count() / size);
  const bool is_computed =
      input.certainty() <= Certainty::kLeaned && input.count() <= kMostElements;
  if (!is_computed && (!places || out.count() < size)) return std::nullopt;
  Elements result = {std::vector<Number>(out.count()),
                     is_computed ? input.certainty() : Certainty::kLeaned};
  std::vector<size_t> order(size);
  for (size_t row = 0; row < input.count() / size; ++row) {
    const auto number = [&](size_t place) {
      return input.elements.value()[(row / inner * size + place) * inner + row % inner];
    };
    if (is_computed) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {},
                               [&](size_t at) { return descends ? -number(at) : number(at); });
    }
    for (size_t rank = 0; rank < kept; ++rank) {
      const size_t place = is_computed ? order[rank] : (row * kept + rank) % size;
      result.numbers[(row / inner * kept + rank) * inner + row % inner] =
          places ? place : number(place);
    }
  }
  return result;
}

Rule top(bool places) {
  return [=](const Operands& in, const Operand& out) {
    return ranked(in.at(0), out, axis_in(in.at(2), out.sizes), number_in(in.at(3)) != 0, places);
  };
}

// The axis and the direction are the last two numbers, in every overload.
Rule sorted(bool places) {
  return [=](const Operands& in, const Operand& out) {
    const auto last =
        std::ranges::find(in.rbegin(), in.rend(), Operand::Kind::kNumber, &Operand::kind);
    const size_t at = in.rend() - last - 1;
    return ranked(in.at(0), out, axis_in(in.at(at - 1), out.sizes), number_in(in.at(at)) != 0,
                  places);
  };
}

Rule place_of_extreme(bool is_maximum) {
  return [=](const Operands& in, const Operand& out) {
    Operand input = in.at(0);
    const bool has_axis = in.at(1).kind == Operand::Kind::kNumber;
    if (!has_axis) input.sizes = {static_cast<int64_t>(input.count())};
    // The first true flag of a made-up mask would be where a sequence ends.
    if (input.certainty() == Certainty::kLeaned || (!input.elements && !input.dtype.is_float))
      return Result();
    return ranked(input, out, has_axis ? axis_in(in[1], input.sizes) : 0, is_maximum, true);
  };
}

}  // namespace

Rules moving_rules() {
  return {
      {"cat", concatenation},
      {"index_select", selected_along_axis},
      {"index", indexed},
      {"gather", gathered},
      {"flip", flipped},
      {"roll", rearranged},
      {"_amp_update_scale", rearranged},  // With no overflow the scale stays.
      {"topk", top(false)},
      {"topk.1", top(true)},
      {"sort", sorted(false)},
      {"sort.1", sorted(true)},
      {"argmax", place_of_extreme(true)},
      {"argmin", place_of_extreme(false)},
      {"max.1", place_of_extreme(true)},
      {"min.1", place_of_extreme(false)},
  };
}

}  // namespace vramtrace::simulator::pytorch
