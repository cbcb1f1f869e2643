#include "analyzer/analyses/comparison.h"

#include "analyzer/reports/diff.h"
#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

using testing::UnorderedElementsAre;

class Diff : public testing::Test {
 protected:
  // Each line of the script that allocates holds as many MiB as its number.
  static void run_script(const Scratch& place, const std::string& text, uint16_t device,
                         TraceBuilder& trace) {
    const std::string file = place.write("train.py", text);
    trace.open_context(device, 0);
    trace.work(trace.line(1), device, 20);
    uint32_t number = 0;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      ++number;
      if (!line.empty()) trace.allocate(trace.stack({{{file, number}}}), number * kMiB, device);
    }
    trace.write(place / "trace");
  }

  Comparison compare_traces() {
    before_job = load_job({before_place / "trace"});
    after_job = load_job({after_place / "trace"});
    return compare(before_job, after_job);
  }

  Scratch before_place, after_place;
  TraceBuilder before, after;
  Job before_job, after_job;
};

TEST_F(Diff, MatchesLinesAcrossPathsAndEdits) {
  run_script(before_place, "a = f()\nstep()\nstep()\nkeep(zeros(32))\nb = g()\ngone()\n", 0,
             before);
  run_script(after_place, "fresh()\n\na = f()\nstep()\nstep()\n\nkeep(zeros(128))\nb = h()\n", 0,
             after);
  const Comparison comparison = compare_traces();
  std::vector<std::string> pairs;
  for (const LinePair& line : comparison.gpus.at(0).lines) {
    pairs.push_back(std::to_string(line.bytes_before / kMiB) + '>' +
                    std::to_string(line.bytes_after / kMiB));
  }
  EXPECT_THAT(pairs, UnorderedElementsAre("0>1", "1>3", "2>4", "3>5", "4>7", "5>8", "6>0"));
}

TEST_F(Diff, PairsGpusByUseAndSetsAStrayContextAside) {
  before.open_context(0, 0);
  before.set_rank(0);
  run_script(before_place, "a = f()\n", 1, before);
  run_script(after_place, "a = f()\n", 0, after);
  const Comparison comparison = compare_traces();
  ASSERT_EQ(comparison.gpus.size(), 2);
  EXPECT_EQ(comparison.gpus[0].before.use->gpu.index, 1);
  EXPECT_EQ(comparison.gpus[0].after.use->gpu.index, 0);
  EXPECT_EQ(comparison.gpus[1].before.peak().total_bytes(), 343 * kMiB);
  EXPECT_EQ(comparison.gpus[1].after.peak().total_bytes(), 0);
  EXPECT_THAT(comparison.environment, IsEmpty());
}

TEST_F(Diff, RanksAreComparedAndNotAddedUp) {
  for (uint32_t rank = 0; rank < 4; ++rank) {
    for (const Scratch* place : {&before_place, &after_place}) {
      TraceBuilder trace(100 + rank);
      trace.set_rank(rank);
      trace.open_context(0, 0);
      trace.allocate(trace.line(1), (place == &after_place && rank > 0 ? 357 : 157) * kMiB);
      trace.write(*place / "trace");
    }
  }
  const std::string text = render_diff_text(compare_traces());
  EXPECT_THAT(text, HasSubstr("500 MiB before, 700 MiB after, as the highest of 4 peaks"));
  EXPECT_THAT(text, HasSubstr("The same totals: ranks 2"));
  EXPECT_THAT(text, HasSubstr("Equal in every part and line: 1 other peak."));
}

}  // namespace
}  // namespace vramtrace::test
