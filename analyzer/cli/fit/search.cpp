#include "analyzer/cli/fit/search.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace vramtrace {

namespace {

constexpr uint32_t kFirstValue = 2;  // Batch normalisation cannot train on one sample.
constexpr double kLargestValue = INT32_MAX;
// A batch is first made in the host's memory, so a wild guess is costly.
constexpr double kLongestLeap = 1024;
constexpr double kBlindLeap = 8;
// Nothing at all changes over this factor, if the value has no effect.
constexpr double kProofOfNoEffect = 64;

double value_of(const Trial& trial) { return trial.value.value_or(0); }
double least_of(const Trial& trial) { return static_cast<double>(trial.least_bytes); }

// Where the memory in use reaches `room`, by the largest values that fit. Attention is quadratic in
// the length, so a third one may bend the line upwards.
double extrapolate(std::span<const Trial* const> fitting, double room) {
  const Trial& top = *fitting[0];
  const double in_proportion = value_of(top) * room / least_of(top);
  if (fitting.size() == 1) return in_proportion;
  const auto slope_at = [&](size_t at) {
    return (least_of(*fitting[at]) - least_of(*fitting[at + 1])) /
           (value_of(*fitting[at]) - value_of(*fitting[at + 1]));
  };
  if (slope_at(0) <= 0) return std::max(in_proportion, value_of(top) * kBlindLeap);
  double bend = 0;
  if (fitting.size() > 2)
    bend = std::max(0.0, (slope_at(0) - slope_at(1)) / (value_of(top) - value_of(*fitting[2])));
  const double slope = slope_at(0) + bend * (value_of(top) - value_of(*fitting[1]));
  const double left = std::max(0.0, room - least_of(top));
  return value_of(top) + 2 * left / (slope + std::sqrt(slope * slope + 4 * bend * left));
}

// The cache is taken to waste as much as it did at the lowest failure. That varies from one value
// to the next, so trials that keep falling on one side take ever longer strides.
double close_in(std::span<const Trial> trials, std::span<const Trial* const> fitting,
                const Trial& failing, double usable) {
  const double low = value_of(*fitting[0]);
  const double high = value_of(failing);
  const double middle = high > 4 * low ? std::sqrt(low * high) : (low + high) / 2;
  const double guess = extrapolate(fitting, usable - static_cast<double>(failing.wasted_bytes));
  const Trial& last = trials.back();
  const auto other_side = std::find_if(trials.rbegin(), trials.rend(),
                                       [&](const Trial& one) { return one.fits() != last.fits(); });
  const auto streak = static_cast<int>(other_side - trials.rbegin());
  const double stride = streak == 1 ? 1 : std::max(2.0, low / 400) * std::pow(4, streak - 2);
  if (last.fits()) return guess >= high ? middle : std::max(guess, std::min(middle, low + stride));
  return guess > high + 1 ? middle : std::min(guess, std::max(middle, high - stride));
}

}  // namespace

std::optional<uint32_t> next_value(const std::vector<Trial>& trials, uint64_t usable_bytes) {
  if (trials.empty()) return kFirstValue;
  std::vector<const Trial*> fitting;
  const Trial* failing = nullptr;
  for (const Trial& trial : trials) {
    if (trial.fits()) fitting.push_back(&trial);
    if (!trial.fits() && (failing == nullptr || trial.value < failing->value)) failing = &trial;
  }
  std::ranges::sort(fitting, std::greater(), &Trial::value);
  const double low = fitting.empty() ? 0 : value_of(*fitting[0]);
  const double high = failing != nullptr ? value_of(*failing) : kLargestValue + 1;
  if (high - low <= 1) return std::nullopt;
  if (fitting.empty()) return 1;

  const auto usable = static_cast<double>(usable_bytes);
  double guess = 0;
  if (failing == nullptr) {
    if (std::ranges::any_of(fitting, [&](const Trial* trial) {
          return value_of(*trial) * kProofOfNoEffect <= low &&
                 trial->allocated_bytes == fitting[0]->allocated_bytes;
        })) {
      return std::nullopt;
    }
    // One past the estimate, since only a failure can end the search.
    guess =
        std::min(extrapolate(fitting, usable) + (fitting.size() > 1 ? 1 : 0), low * kLongestLeap);
  } else {
    guess = close_in(trials, fitting, *failing, usable);
  }
  return static_cast<uint32_t>(std::clamp(guess, low + 1, high - 1));
}

}  // namespace vramtrace
