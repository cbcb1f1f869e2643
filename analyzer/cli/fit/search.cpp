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
// Trials that are closer than this differ by little more than the allocator's rounding.
constexpr double kApart = 0.8;
// A guess that is further than this beyond a failure is plainly wrong.
constexpr double kNear = 1.02;
// Nothing at all changes over this factor, if the value has no effect.
constexpr double kProofOfNoEffect = 64;

double value_of(const Trial& trial) { return trial.value.value_or(0); }

// Where the level at one line reaches `room`, by the largest values that fit. Attention is
// quadratic in the length, so a third value bends the line upwards.
double extrapolate_line(std::span<const Trial* const> fitting, const std::string& line,
                        double room) {
  std::vector<std::pair<double, double>> points;
  for (const Trial* trial : fitting) {
    if (!points.empty() && value_of(*trial) > points.back().first * kApart) continue;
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

// Where the GPU is full, if the cache goes on growing in step with what is in use.
double limit_with_cache(std::span<const Trial* const> fitting, double usable) {
  const auto least = [](const Trial* trial) { return static_cast<double>(trial->least_bytes); };
  const auto peak = [](const Trial* trial) { return static_cast<double>(trial->peak_bytes); };
  const Trial* top = fitting[0];
  const auto lower = std::ranges::find_if(fitting, [&](const Trial* trial) {
    return least(trial) < least(top) * kApart && peak(trial) < peak(top);
  });
  const double in_use = lower != fitting.end()
                            ? (least(top) - least(*lower)) / (peak(top) - peak(*lower))
                            : least(top) / peak(top);
  return extrapolate(fitting, least(top) + (usable - peak(top)) * std::min(in_use, 1.0));
}

// Most jobs fail as soon as the cache fills the GPU. Where emptying the cache helps, the limit lies
// between there and where the memory in use would fill it.
double guess_limit(std::span<const Trial> trials, std::span<const Trial* const> fitting,
                   const Trial* failing, double usable) {
  const double low = value_of(*fitting[0]);
  const double high = failing != nullptr ? value_of(*failing) : HUGE_VAL;
  const double until_full = limit_with_cache(fitting, usable);
  const bool has_passed_the_guess =
      fitting.size() > 2 && low - value_of(*fitting[1]) == 1 && until_full < low + 2;
  const bool emptying_helps =
      has_passed_the_guess || std::ranges::any_of(fitting, &Trial::has_emptied_cache);
  const double with_cache = emptying_helps ? HUGE_VAL : until_full;
  if (with_cache < high) return with_cache;
  const double ceiling = std::min(high, extrapolate(fitting, usable) + 1);
  if (failing == nullptr) return ceiling;

  const double middle = ceiling > 4 * low ? std::sqrt(low * ceiling) : (low + ceiling) / 2;
  const double by_waste = extrapolate(fitting, usable - static_cast<double>(failing->wasted_bytes));
  const double guess = std::min(by_waste, with_cache);
  if (trials.back().fits() || guess > high * kNear) return middle;
  // Failures in a row take ever longer strides.
  const auto failures =
      std::ranges::find_if(trials.rbegin(), trials.rend(), &Trial::fits) - trials.rbegin();
  return std::max(middle, std::min(guess, ceiling - std::pow(3, failures - 1)));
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

  const bool has_no_effect = std::ranges::any_of(fitting, [&](const Trial* trial) {
    return value_of(*trial) * kProofOfNoEffect <= low &&
           trial->allocated_bytes == fitting[0]->allocated_bytes;
  });
  if (failing == nullptr && has_no_effect) return std::nullopt;
  const double guess = std::min(
      guess_limit(trials, fitting, failing, static_cast<double>(usable_bytes)), low * kLongestLeap);
  return static_cast<uint32_t>(std::clamp(guess, low + 1, high - 1));
}

}  // namespace vramtrace
