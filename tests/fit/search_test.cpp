// The search, on jobs whose limit is known.

#include "analyzer/cli/fit/search.h"

#include <gtest/gtest.h>

#include <cmath>

namespace vramtrace {
namespace {

constexpr double kUsableMib = 80'000;

struct MadeUpJob {
  double fixed_mib;
  double linear_mib;
  double square_mib = 0;
  double floor_mib = 0;  // The optimizer's own peak.
  double waste = 0.05;

  double at_loss(double value) const {
    return fixed_mib + linear_mib * value + square_mib * value * value;
  }
  double in_use(double value) const { return std::max(floor_mib, at_loss(value)); }
  // A share of the activations, which varies a little from one value to another.
  double wasted(double value) const {
    return (at_loss(value) - fixed_mib) * waste * (1 + std::sin(value) / 50);
  }
  bool fits(double value) const { return in_use(value) + wasted(value) <= kUsableMib; }
};

uint64_t bytes(double mib) { return static_cast<uint64_t>(mib * (1 << 20)); }

// Returns the largest value that fitted, and the trials.
std::pair<uint32_t, size_t> search(const MadeUpJob& job) {
  std::vector<Trial> trials;
  uint32_t best = 0;
  while (const auto value = next_value(trials, bytes(kUsableMib))) {
    const bool fits = job.fits(*value);
    const double in_use = std::min(job.in_use(*value), kUsableMib);
    // Where the waste is small, that is because emptying the cache halves it.
    const double with_cache = in_use + job.wasted(*value) * (job.waste < 0.1 ? 2 : 1);
    trials.push_back(
        {.value = value,
         .verdict = fits ? Trial::Verdict::kFits : Trial::Verdict::kRanOut,
         .peak_bytes =
             bytes(std::min(kUsableMib, in_use + job.wasted(*value) * (job.waste < 0.1 ? 2 : 1))),
         .least_bytes = bytes(in_use),
         .wasted_bytes = fits ? 0 : bytes(job.wasted(*value)),
         .allocated_bytes = bytes(job.linear_mib * *value),
         .has_emptied_cache = with_cache > kUsableMib,
         .levels = {{"loss", bytes(job.at_loss(*value))}, {"step", bytes(job.floor_mib)}}});
    if (fits) best = std::max(best, *value);
    if (trials.size() > 64) break;
  }
  return {best, trials.size()};
}

TEST(Search, FindsTheLimitInAFewTrials) {
  size_t jobs = 0;
  size_t long_searches = 0;
  for (const double fixed : {800, 20'000, 70'000, 79'000}) {
    for (const double linear : {3, 40, 900, 9'000}) {
      for (const double square : {0.0, 0.01}) {
        for (const double waste : {0.0, 0.02, 0.1, 0.4}) {
          const MadeUpJob job = {fixed, linear, square, fixed * 1.05, waste};
          const auto [best, trials] = search(job);
          EXPECT_TRUE(best == 0 || job.fits(best));
          EXPECT_FALSE(job.fits(best + 1)) << fixed << " " << linear << " " << square;
          EXPECT_LE(trials, 6 + std::log2(best + 1))
              << fixed << " " << linear << " " << square << " " << waste;
          // Among thousands, the waste blurs too many values.
          if (best > 1000) continue;
          ++jobs;
          long_searches += trials > 8 ? 1 : 0;
        }
      }
    }
  }
  EXPECT_LE(long_searches * 10, jobs);
}

TEST(Search, EndsWhenTheValueChangesNothing) { EXPECT_LE(search({1'000, 0}).second, 4); }

}  // namespace
}  // namespace vramtrace
