// The step, and the findings that are counted in steps: stall, churn and idle-cache.
#include "analyzer/model/loop.h"
#include "analyzer/model/numbers.h"
#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

class Pace : public TraceTest {
 protected:
  Pace() { open_context(0, line(1)); }

  // The model at line 10 has twelve layers and a head, and line 11 calls backward().
  void step() {
    for (int layer = 0; layer < 12; ++layer) temporary(layer_);
    temporary(head_);
    work(head_, 0);
    temporary(backward_);
  }
  // Time passes a millisecond an event, so the gap is filled with samples.
  void gap(uint32_t stack, uint32_t milliseconds, std::optional<uint64_t> utilisation) {
    const Metric metric = utilisation ? Metric::kUtilisation : Metric::kDeviceBytes;
    for (uint32_t tick = 0; tick < milliseconds; ++tick) {
      add({.amount = utilisation.value_or(0), .op = Op::kSample, .detail = detail_of(metric)});
    }
    add({.duration_us = milliseconds * 1000, .stack = stack, .op = Op::kGap});
  }
  void load_slowly(std::optional<uint64_t> utilisation) {
    for (int turn = 0; turn < 20; ++turn) {
      gap(line(9), 40, utilisation);
      step();
    }
  }
  uint32_t in_allocator(uint32_t number) {
    return stack({{{"/job/train.py", number}}, {{kPackages + "torch/lib/libc10_cuda.so", 1}}});
  }
  Event take(uint64_t bytes) { return allocate(in_allocator(10), bytes, 0, Memory::kCache); }
  void empty_cache_every(int steps) {
    for (int round = 0; round < 12; ++round) {
      const Event block = take(64 * kMiB);
      for (int turn = 0; turn < steps; ++turn) step();
      free(block, in_allocator(12));
    }
  }
  void retry(int times) {
    while (times-- > 0) {
      add({.amount = kMiB,
           .stack = in_allocator(10),
           .op = Op::kFail,
           .detail = detail_of(Memory::kCache)});
      take(kMiB);
    }
  }

 private:
  uint32_t layer_ = model_call(10, {{kPackages + "torch/nn/modules/linear.py", 134, "forward"}});
  uint32_t head_ = model_call(10, {{kPackages + "torch/nn/modules/loss.py", 60, "forward"}});
  uint32_t backward_ = stack(
      {{{kPackages + "torch/autograd/__init__.py", 220, "_make_grads"}, {"/job/train.py", 11}}});
};

TEST_F(Pace, TheStepIsNeitherTheLayerNorTheEpoch) {
  for (int epoch = 0; epoch < 6; ++epoch) {
    for (int turn = 0; turn < 7; ++turn) step();
    temporary(line(12));
  }
  write(scratch.path());
  EXPECT_EQ(find_loop(load()).value_or(Loop()).steps, 42);
}

TEST_F(Pace, TheGapAfterStartUpIsNoPartOfAStall) {
  temporary(line(3));
  gap(line(9), 3000, 0);
  step();
  load_slowly(0);
  write(scratch.path());
  load();
  findings = find_all(job);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].figures.at("gaps"), 20);
  EXPECT_THAT(findings[0].details.at(0), testing::HasSubstr("about 40 ms, 20 times"));
  EXPECT_EQ(findings[0].other_sites.at(0)->line, 11);
}

TEST(Numbers, AFigureThatDoesNotFitBecomesTheNearestThatDoes) {
  EXPECT_EQ(to_count(2.9), 2);
  EXPECT_EQ(to_count(1.8e23), UINT64_MAX);
  EXPECT_EQ(to_count(-1), 0);
  EXPECT_EQ(to_count(std::numeric_limits<double>::quiet_NaN()), 0);
}

TEST_F(Pace, WithoutBackwardTheStepIsWhatMostLinesAgreeOn) {
  for (int turn = 0; turn < 30; ++turn) {
    for (const uint32_t number : {5, 6, 6, 7, 7, 7}) temporary(line(number));
    if (turn % 6 == 0) temporary(line(8));
  }
  write(scratch.path());
  EXPECT_EQ(find_loop(load()).value_or(Loop()).steps, 30);
}

TEST_F(Pace, LayersThatRunFourAndThreeTimesInACallShowTheCall) {
  const PythonFrame sequence{kPackages + "torch/nn/modules/container.py", 250, "forward"};
  const uint32_t linear = model_call(10, {{kPackages + "torch/nn/modules/linear.py", 1}, sequence});
  const uint32_t relu = model_call(10, {{kPackages + "torch/nn/functional.py", 1}, sequence});
  allocate(linear, kMiB);  // cuBLAS's workspace.
  for (int turn = 0; turn < 50; ++turn) {
    for (int layer = 0; layer < 7; ++layer) temporary(layer % 2 == 0 ? linear : relu);
  }
  write(scratch.path());
  EXPECT_EQ(find_loop(load()).value_or(Loop()).steps, 50);
}

TEST_F(Pace, LinesThatAllocateThreeAndFiveTimesShowTheStep) {
  for (int turn = 0; turn < 50; ++turn) {
    for (const uint32_t number : {5, 5, 5, 6, 6, 6, 6, 6}) temporary(line(number));
  }
  write(scratch.path());
  EXPECT_EQ(find_loop(load()).value_or(Loop()).steps, 50);
}

TEST_F(Pace, ALineThatSkipsSomeStepsDoesNotDivideThem) {
  for (int turn = 0; turn < 120; ++turn) {
    for (const uint32_t number : {5, 6, 7}) temporary(line(number));
    if (turn % 4 != 3) temporary(line(8));
  }
  write(scratch.path());
  EXPECT_EQ(find_loop(load()).value_or(Loop()).steps, 120);
}

TEST_F(Pace, LongExpressionsAreNoInnerLoop) {
  const std::string chain = "y = (x @ w).relu().softmax(0).log().exp().sin()\n";
  const std::string file = scratch.write("job.py", "x = next(data)\n" + chain + chain);
  for (int turn = 0; turn < 50; ++turn) {
    temporary(stack({{{file, 1}}}));
    for (uint32_t event = 0; event < 12; ++event) temporary(stack({{{file, 2 + event / 6}}}));
  }
  write(scratch.path());
  EXPECT_EQ(find_loop(load()).value_or(Loop()).steps, 50);
}

TEST_F(Pace, OneBackwardOfTwoLossesIsOneStep) {
  const uint32_t gradient = stack(
      {{{kPackages + "torch/autograd/__init__.py", 220, "_make_grads"}, {"/job/train.py", 11}}});
  for (int turn = 0; turn < 50; ++turn) {
    const Event first = allocate(gradient, kMiB);
    temporary(gradient);
    free(first);
  }
  write(scratch.path());
  EXPECT_EQ(find_loop(load()).value_or(Loop()).steps, 50);
}

TEST_F(Pace, AGapInEveryStepIsAStallAtTheLineThatEndsIt) {
  load_slowly(35);
  ASSERT_THAT(verdicts("stall"), ElementsAre("warning 9"));
  EXPECT_THAT(other_lines(), ElementsAre(11));
  EXPECT_NEAR(findings[0].figures["idle_share"], 40.0 / 70, 0.01);
  EXPECT_THAT(findings[0].details.back(), HasSubstr("Memory is not the cause"));
}

TEST_F(Pace, GapsAreNoStallWhileTheGpuIsBusy) {
  load_slowly(90);
  EXPECT_THAT(verdicts("stall"), IsEmpty());
}

TEST_F(Pace, GapsAreANoteWithoutUtilisation) {
  load_slowly(std::nullopt);
  EXPECT_THAT(verdicts("stall"), ElementsAre("note 9"));
}

TEST_F(Pace, ADescheduledProcessGetsOnlyANote) {
  for (int turn = 0; turn < 60; ++turn) {
    if (turn % 2 == 0) gap(line(9), 40, 1);
    step();
  }
  EXPECT_THAT(verdicts("stall"), ElementsAre("note 9"));
}

TEST_F(Pace, ManyWaitsInEveryStepAreAStallAndAFewAreNot) {
  for (int turn = 0; turn < 50; ++turn) {
    step();
    work(line(12), 0, 15, Work::kSync);
    work(line(13), 0, 3, Work::kSync);
  }
  ASSERT_THAT(verdicts("stall"), ElementsAre("warning 12"));
  EXPECT_EQ(findings[0].figures["waits_per_step"], 15);
}

TEST_F(Pace, CopyingTheWeightsAfterEachEpochIsNoStall) {
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (int turn = 0; turn < 30; ++turn) step();
    work(line(12), 0, 300, Work::kSync);
  }
  EXPECT_THAT(verdicts("stall"), IsEmpty());
}

TEST_F(Pace, AWaitForEachActionOfARolloutIsNoStall) {
  for (int update = 0; update < 8; ++update) {
    for (int action = 0; action < 40; ++action) {
      temporary(model_call(8, {{"/job/policy.py", 3, "forward"}}));
      work(line(9), 0, 1, Work::kSync);
    }
    step();
  }
  EXPECT_THAT(verdicts("stall"), IsEmpty());
}

TEST_F(Pace, EmptyingTheCacheInEveryStepIsChurn) {
  empty_cache_every(1);
  ASSERT_THAT(verdicts("churn"), ElementsAre("warning 12"));
  EXPECT_THAT(other_lines(), ElementsAre(10));
  EXPECT_EQ(findings[0].bytes, 64 * kMiB);
}

TEST_F(Pace, EmptyingItAfterEachEpochIsNot) {
  empty_cache_every(10);
  EXPECT_THAT(verdicts("churn"), IsEmpty());
}

TEST_F(Pace, PlainFreesInALoopAreChurnOnlyWhenTheyCostTime) {
  for (uint64_t turn = 1; turn <= 300; ++turn) {
    free(allocate(line(10), kMiB, 0, Memory::kDirect), line(11));
    const Event slow{.address = turn,
                     .amount = kMiB,
                     .duration_us = 5000,
                     .stack = line(20),
                     .detail = detail_of(Memory::kDirect),
                     .device = 1};
    add(slow);
    free(slow, line(21));
  }
  EXPECT_THAT(verdicts("churn"), ElementsAre("warning 21", "note 11"));
}

TEST_F(Pace, OneRecoveredFailureIsANote) {
  retry(1);
  EXPECT_THAT(verdicts("churn"), ElementsAre("note 10"));
}

TEST_F(Pace, FailuresThatKeepBeingRetriedAreChurn) {
  retry(5);
  EXPECT_THAT(verdicts("churn"), ElementsAre("warning 10"));
}

TEST_F(Pace, ACacheThatTakesTheSameBlockInEveryStepIsIdle) {
  for (int turn = 0; turn < 20; ++turn) {
    take(64 * kMiB);
    step();
  }
  ASSERT_THAT(verdicts("idle-cache"), ElementsAre("warning 10"));
  EXPECT_EQ(findings[0].bytes, (20 * 64 - 1) * kMiB);
}

TEST_F(Pace, ACacheThatInputsOutgrowIsANote) {
  for (uint64_t turn = 0; turn < 20; ++turn) {
    take((64 + turn) * kMiB);
    step();
  }
  EXPECT_THAT(verdicts("idle-cache"), ElementsAre("note 10"));
}

TEST_F(Pace, ACacheThatALeakFillsIsNotIdle) {
  for (int turn = 0; turn < 20; ++turn) {
    take(64 * kMiB);
    allocate(line(10), 60 * kMiB);
    step();
  }
  EXPECT_THAT(verdicts("idle-cache"), IsEmpty());
}

}  // namespace
}  // namespace vramtrace::test
