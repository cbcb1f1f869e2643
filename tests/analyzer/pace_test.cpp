// The step, and the findings that are counted in steps: stall, churn and idle-cache.
#include "analyzer/analyses/steps.h"
#include "analyzer/base/numbers.h"
#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

class Pace : public TraceTest {
 protected:
  Pace() { open_context(0, line(1)); }

  // The model at line 10 has twelve layers and a head, and line 11 calls backward().
  void step() {
    call_model(10);
    for (int layer = 0; layer < 12; ++layer) temporary(layer_);
    temporary(head_);
    work(head_, 0);
    backward(11);
  }
  // Time passes a millisecond an event, so the gap is filled with samples.
  void gap(uint32_t stack, uint32_t milliseconds, std::optional<uint64_t> utilisation,
           uint64_t descheduled = 0) {
    const Metric metric = utilisation ? Metric::kUtilisation : Metric::kDeviceBytes;
    for (uint32_t tick = 0; tick < milliseconds; ++tick) {
      add({.amount = utilisation.value_or(0), .op = Op::kSample, .detail = detail_of(metric)});
    }
    add({.amount = descheduled * 1000,
         .duration_us = milliseconds * 1000,
         .stack = stack,
         .op = Op::kGap});
  }
  uint64_t steps() {
    write(scratch.path());
    return main_loop_of(load()).value_or(Loop()).steps;
  }
  void wait(uint32_t stack, int times) {
    while (times-- > 0)
      add({.duration_us = 500, .stack = stack, .op = Op::kWait, .detail = detail_of(Work::kSync)});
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
};

TEST_F(Pace, TheStepIsNeitherTheLayerNorTheEpoch) {
  for (int epoch = 0; epoch < 6; ++epoch) {
    for (int turn = 0; turn < 7; ++turn) step();
    temporary(line(12));
  }
  EXPECT_EQ(steps(), 42);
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

TEST_F(Pace, WithoutMarksNoStepIsInvented) {
  for (int turn = 0; turn < 30; ++turn) {
    for (const uint32_t number : {5, 6, 6, 7, 7, 7}) temporary(line(number));
  }
  EXPECT_EQ(steps(), 0);
}

TEST_F(Pace, TwoCallsOfBackwardInATurnAreOneStep) {
  for (int turn = 0; turn < 50; ++turn) {
    for (const uint64_t model : {1, 2, 2}) call_model(10, model);
    backward(11);
    call_model(12, 2);
    backward(13);
  }
  EXPECT_EQ(steps(), 50);
}

TEST_F(Pace, LayersThatAreCalledOneByOneAreOnePassThoughTheyShareAnActivation) {
  for (int turn = 0; turn < 50; ++turn) {
    for (uint64_t layer = 1; layer <= 6; ++layer) {
      call_model(10, layer);
      call_model(11, 99);
    }
  }
  EXPECT_EQ(steps(), 50);
}

TEST_F(Pace, ALoopThatFollowsAnotherHasAllOfItsOwnSteps) {
  for (int turn = 0; turn < 7; ++turn) backward(11);
  for (int turn = 0; turn < 50; ++turn) backward(21);
  EXPECT_EQ(steps(), 50);
}

TEST_F(Pace, TheJobsOwnStepsComeBeforeBackward) {
  for (int turn = 0; turn < 10; ++turn) {
    for (int part = 0; part < 4; ++part) step();
    add({.stack = line(12), .op = Op::kMark, .detail = detail_of(Mark::kStep)});
  }
  EXPECT_EQ(steps(), 10);
}

TEST_F(Pace, TimeSpentWaitingForAProcessorIsNoStall) {
  for (int turn = 0; turn < 20; ++turn) {
    gap(line(9), 40, 0, 38);
    step();
  }
  EXPECT_THAT(verdicts("stall"), IsEmpty());
}

TEST_F(Pace, AGapInEveryStepIsAStallAtTheLineThatEndsIt) {
  load_slowly(35);
  ASSERT_THAT(verdicts("stall"), ElementsAre("warning 9"));
  EXPECT_THAT(other_lines(), ElementsAre(11));
  EXPECT_NEAR(findings[0].figures["idle_share"], 40.0 / 73, 0.01);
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

TEST_F(Pace, WaitsThatCostNextToNothingOfALongStepAreNoStall) {
  slow_down(100);
  for (int turn = 0; turn < 50; ++turn) {
    step();
    wait(line(12), 15);
  }
  EXPECT_THAT(verdicts("stall"), IsEmpty());
}

TEST_F(Pace, FsdpsRateLimiterIsNoStall) {
  const uint32_t limiter =
      stack({{{kPackages + "torch/cuda/streams.py", 1, "synchronize"},
              {kPackages + "torch/distributed/fsdp/_runtime_utils.py", 2, "_unshard"},
              {"/job/train.py", 10}}});
  for (int turn = 0; turn < 50; ++turn) {
    step();
    wait(limiter, 15);
  }
  EXPECT_THAT(verdicts("stall"), IsEmpty());
}

TEST_F(Pace, ManyWaitsInEveryStepAreAStallAndAFewAreNot) {
  for (int turn = 0; turn < 50; ++turn) {
    step();
    wait(line(12), 15);
    wait(line(13), 3);
  }
  ASSERT_THAT(verdicts("stall"), ElementsAre("warning 12"));
  EXPECT_EQ(findings[0].figures["waits_per_step"], 15);
}

TEST_F(Pace, CopyingTheWeightsAfterEachEpochIsNoStall) {
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (int turn = 0; turn < 30; ++turn) step();
    wait(line(12), 300);
  }
  EXPECT_THAT(verdicts("stall"), IsEmpty());
}

TEST_F(Pace, AWaitForEachActionOfARolloutIsNoStall) {
  for (int update = 0; update < 8; ++update) {
    for (int action = 0; action < 40; ++action) {
      call_model(8, 2);
      temporary(model_call(8, {{"/job/policy.py", 3, "forward"}}));
      wait(line(9), 1);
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

TEST_F(Pace, ThePoolOfAGraphThatIsReplayedIsNotIdle) {
  take(2048 * kMiB);
  for (int turn = 0; turn < 100; ++turn) work(line(12), 0, 1, Work::kGraph);
  EXPECT_THAT(verdicts("idle-cache"), IsEmpty());
}

TEST_F(Pace, ACacheThatAnEarlyPhaseLeftIsANote) {
  take(2048 * kMiB);
  work(line(12), 0, 100);
  EXPECT_THAT(verdicts("idle-cache"), ElementsAre("note 10"));
}

TEST_F(Pace, GapsAndWaitsAtOneLineAreTwoFindings) {
  for (int turn = 0; turn < 20; ++turn) {
    gap(line(9), 40, 35);
    step();
    wait(line(9), 15);
  }
  ASSERT_THAT(verdicts("stall"), ElementsAre("warning 9", "warning 9"));
  EXPECT_NE(findings[0].cause, findings[1].cause);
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
