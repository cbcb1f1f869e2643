#include "analyzer/cli/fit/search.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace vramtrace {

namespace {

constexpr uint32_t kFirstValue = 2;  // Batch normalisation cannot train on one sample.
constexpr double kLargestValue = INT32_MAX;
// A batch is first made in the host's memory, so a wild guess is costly.
constexpr double kLongestLeap = 64;
constexpr double kBlindLeap = 4;
// The cache's waste blurs the limit by about one part in this many.
constexpr double kValuesInNoise = 300;
// Nothing at all changes over this factor, if the value has no effect.
constexpr double kProofOfNoEffect = 64;

double value_of(const Trial& trial) { return trial.value.value_or(0); }

// Where the level at one line reaches `room`, by the largest values that fit. Attention is
// quadratic in the length, so a third value bends the line upwards.
double extrapolate_line(std::span<const Trial* const> fitting, const std::string& line,
                        double room) {
  std::vector<std::pair<double, double>> points;
  for (const Trial* trial : fitting) {
    // Neighbours differ by little more than the allocator's rounding.
    if (!points.empty() && value_of(*trial) > points.back().first * 0.8) continue;
    if (const auto level = trial->levels.find(line); level != trial->levels.end())
      points.emplace_back(value_of(*trial), level->second);
  }
  const auto slope_at = [&](size_t at) {
    return (points[at].second - points[at + 1].second) / (points[at].first - points[at + 1].first);
  };
  if (points.size() < 2 || slope_at(0) <= 0) return HUGE_VAL;
  const auto [value, level] = points[0];
  const double bend = points.size() > 2
                          ? std::max(0.0, (slope_at(0) - slope_at(1)) / (value - points[2].first))
                          : 0;
  const double slope = slope_at(0) + bend * (value - points[1].first);
  const double left = std::max(0.0, room - level);
  return value + 2 * left / (slope + std::sqrt(slope * slope + 4 * bend * left));
}

// The peak itself is no guide: a small batch has it in the optimizer, where the batch hardly
// counts.
double extrapolate(std::span<const Trial* const> fitting, double room) {
  double limit = HUGE_VAL;
  for (const auto& [line, level] : fitting[0]->levels)
    limit = std::min(limit, extrapolate_line(fitting, line, room));
  if (limit != HUGE_VAL) return limit;
  const double in_proportion = room / static_cast<double>(fitting[0]->least_bytes);
  return value_of(*fitting[0]) * std::max(in_proportion, kBlindLeap);
}

// The cache is taken to waste as much as it did at the lowest failure. That varies from one value
// to the next, so trials that keep falling on one side take ever longer strides.
double close_in(std::span<const Trial> trials, std::span<const Trial* const> fitting,
                const Trial& failing, double usable) {
  const double low = value_of(*fitting[0]);
  const double high = value_of(failing);
  const double middle = high > 4 * low ? std::sqrt(low * high) : (low + high) / 2;
  // A failure far above the limit says little about the waste there. What still fits says more.
  const Trial& top = *fitting[0];
  const auto free_at_top = usable - static_cast<double>(top.peak_bytes);
  const double share_in_use =
      static_cast<double>(top.least_bytes) / static_cast<double>(top.peak_bytes);
  const double room = std::max(usable - static_cast<double>(failing.wasted_bytes),
                               static_cast<double>(top.least_bytes) + free_at_top * share_in_use);
  const double guess = extrapolate(fitting, room);
  const bool has_fitted = trials.back().fits();
  const auto other_side = std::find_if(trials.rbegin(), trials.rend(),
                                       [&](const Trial& one) { return one.fits() != has_fitted; });
  const auto streak = static_cast<int>(other_side - trials.rbegin());
  if (guess >= high || (!has_fitted && streak > 1 && high > 4 * low)) return middle;
  const double stride = std::max(1.0, low / kValuesInNoise) * std::pow(3, streak - 2);
  if (has_fitted) return std::max(guess, std::min(middle, low + stride));
  return std::min(guess, std::max(middle, high - stride));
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
