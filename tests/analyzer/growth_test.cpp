#include <deque>
#include <random>

#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

class Growth : public TraceTest {
 protected:
  Growth() { open_context(0, line(1)); }

  std::vector<std::string> growth(Ending ending = Ending::kExit) {
    return verdicts("growth", ending);
  }

  // A healthy loop at line 5, with no marks.
  void train(int steps) {
    while (steps-- > 0) temporary(training_);
  }
  void learn(int steps, uint32_t number = 20) {
    while (steps-- > 0) backward(number);
  }
  std::vector<Event> collect(uint32_t stack, int steps, uint64_t bytes = 4 * kMiB) {
    std::vector<Event> kept;
    while (steps-- > 0) {
      kept.push_back(allocate(stack, bytes));
      train(1);
    }
    return kept;
  }
  void free_all(const std::vector<Event>& blocks, uint32_t stack) {
    for (const Event& block : blocks) free(block, stack);
  }
  uint32_t layer(uint32_t number) {
    return model_call(number, {{kPackages + "torch/nn/modules/linear.py", 134, "forward"},
                               {kPackages + "torch/nn/modules/container.py", 250, "forward"}});
  }

 private:
  uint32_t training_ = line(5);
};

TEST_F(Growth, GivesTheLineTheRateAndTheTimeUntilFull) {
  for (int step = 0; step < 40; ++step) {
    allocate(line(10), 8 * kMiB);
    learn(1);
  }
  ASSERT_THAT(growth(), ElementsAre("warning 10"));
  EXPECT_EQ(findings[0].bytes, 320 * kMiB);
  EXPECT_THAT(findings[0].summary, HasSubstr("8.0 MiB a step on GPU 0, full in about"));
  EXPECT_NEAR(findings[0].figures["steps_until_full"], (16384 - 343 - 321) / 8.0, 1);
  EXPECT_THAT(findings[0].details, testing::Contains(HasSubstr("after about 2000 more steps")));
}

TEST_F(Growth, WithoutMarksTheRateIsByCallOfTheLine) {
  collect(line(10), 40, 8 * kMiB);
  ASSERT_THAT(growth(), ElementsAre("warning 10"));
  EXPECT_THAT(findings[0].summary, HasSubstr("8.0 MiB with each call of this line"));
}

TEST_F(Growth, TenRisesAnd64MiBAreAWarningInAKilledRunToo) {
  collect(line(10), 10, 64 * kMiB / 10 + 1);
  EXPECT_THAT(growth(Ending::kKill), ElementsAre("warning 10"));
}

TEST_F(Growth, ALeakInTrainingIsFoundBeforeALongEvaluation) {
  const uint32_t leak = line(10);
  const uint32_t evaluation = line(20);
  for (int step = 0; step < 40; ++step) {
    allocate(leak, 8 * kMiB);
    backward(11);
  }
  for (int batch = 0; batch < 400; ++batch) temporary(evaluation);
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(Growth, AnotherLoopThatRoseBeforeALongPhaseIsANote) {
  collect(line(10), 40, 8 * kMiB);
  learn(400);
  EXPECT_THAT(growth(), ElementsAre("note 10"));
}

class GrowthBeforeAPhase : public Growth {
 protected:
  // Each call of the model keeps that many tensors, 8 MiB in all.
  void infer(int kept) {
    for (int step = 0; step < 40; ++step) {
      train(1);
      call_model(10);
      for (int index = 0; index < kept; ++index) allocate(layer(10), 8 * kMiB / kept);
    }
  }
  void long_phase(uint32_t stack) {
    for (int step = 0; step < 600; ++step) temporary(stack);
  }
};

TEST_F(GrowthBeforeAPhase, OutputsThatInferenceKeepsAreAWarning) {
  infer(1);
  long_phase(line(20));
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(GrowthBeforeAPhase, GraphsThatInferenceKeepsAreAWarningThoughTrainingFollows) {
  infer(4);
  learn(600);
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(GrowthBeforeAPhase, FeaturesToTrainOnAreANote) {
  infer(1);
  learn(600);
  EXPECT_THAT(growth(), ElementsAre("note 10"));
}

TEST_F(GrowthBeforeAPhase, OutputsThatAreJoinedIntoAnIndexAreANote) {
  infer(1);
  allocate(line(11), 320 * kMiB);
  long_phase(line(20));
  EXPECT_THAT(growth(), ElementsAre("note 10"));
}

TEST_F(GrowthBeforeAPhase, AWarmUpThatKeepsAnOutputOfEachSizeIsANote) {
  for (uint64_t size = 24; size > 0; --size) {
    train(1);
    call_model(10);
    allocate(layer(10), size * kMiB);
  }
  long_phase(layer(20));
  EXPECT_THAT(growth(), ElementsAre("note 10"));
}

TEST_F(GrowthBeforeAPhase, ALeakInTheFirstOfTwoTrainingsIsAWarning) {
  for (int step = 0; step < 40; ++step) {
    allocate(line(10), 8 * kMiB);
    backward(11);
  }
  learn(600);
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(Growth, AFullBufferOfEverLongerInputsIsQuiet) {
  const uint32_t input = line(9);
  const uint32_t output = line(10);
  std::deque<Event> buffer;
  for (uint64_t step = 0; step < 96; ++step) {
    const uint64_t bytes = 2 * kMiB + step * kMiB / 16;
    free(allocate(input, bytes));
    buffer.push_back(allocate(output, bytes));
    if (buffer.size() <= 30) continue;
    free(buffer.front());
    buffer.pop_front();
  }
  EXPECT_THAT(growth(), ElementsAre());
}

TEST_F(Growth, AKeptScalarIsANote) {
  collect(line(10), 500, 512);
  ASSERT_THAT(growth(), ElementsAre("note 10"));
  EXPECT_EQ(findings[0].summary, "Memory grows by 512 B with each call of this line on GPU 0");
  EXPECT_THAT(findings[0].details, testing::Each(testing::Not(HasSubstr("is full"))));
}

TEST_F(Growth, FindsOneBlockAnEpochOnALineThatIsOtherwiseHealthy) {
  const uint32_t stack = line(10);
  for (int step = 0; step < 1290; ++step) {
    const Event block = allocate(stack, 8 * kMiB);
    learn(1);
    if (step % 100 != 0) free(block);
  }
  ASSERT_THAT(growth(), ElementsAre("warning 10"));
  EXPECT_NEAR(findings[0].figures["bytes_per_step"], 0.08 * kMiB, 0.001 * kMiB);
}

TEST_F(Growth, FindsALeakAmongLargeTemporariesOfTheSameStack) {
  const uint32_t stack = line(10);
  for (int step = 0; step < 500; ++step) {
    std::vector<Event> temporaries;
    temporaries.reserve(4);
    for (int index = 0; index < 4; ++index) temporaries.push_back(allocate(stack, 512 * kMiB));
    allocate(stack, kMiB / 4);
    free_all(temporaries, stack);
    learn(1);
  }
  ASSERT_THAT(growth(), ElementsAre("warning 10"));
  EXPECT_NEAR(findings[0].figures["bytes_per_step"], 0.25 * kMiB, 0.01 * kMiB);
}

TEST_F(Growth, CountsStepsAndNotLayers) {
  for (int step = 0; step < 20; ++step) {
    call_model(10);
    for (int index = 0; index < 12; ++index) allocate(layer(10), kMiB);
    train(1);
  }
  ASSERT_THAT(growth(), ElementsAre("warning 10"));
  EXPECT_EQ(findings[0].figures["steps"], 20);
}

TEST_F(Growth, FindsALeakThatStartsLate) {
  const uint32_t stack = line(10);
  for (int step = 0; step < 1000; ++step) {
    const Event block = allocate(stack, kMiB);
    if (step < 700) free(block);
    learn(1);
  }
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(Growth, FindsALeakInEachValidationThoughTrainingCameLast) {
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (int batch = 0; batch < 12; ++batch) {
      call_model(9);
      allocate(line(10), 4 * kMiB);
    }
    learn(300);
  }
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(Growth, FindsALeakBeforeAShortLastPhase) {
  collect(line(10), 100);
  for (int batch = 0; batch < 50; ++batch) temporary(line(20));
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(Growth, FindsATensorThatIsConcatenatedEveryStep) {
  Event all = allocate(line(9), kMiB);
  for (uint64_t step = 2; step < 100; ++step) {
    train(1);
    free(std::exchange(all, allocate(line(10), step * kMiB)));
  }
  ASSERT_THAT(growth(), ElementsAre("warning 10"));
  EXPECT_THAT(findings[0].fix, HasSubstr("torch.cat"));
}

TEST_F(Growth, AKeptGraphIsOneFindingAtTheModel) {
  for (int step = 0; step < 40; ++step) {
    allocate(line(9), 4 * kMiB);
    call_model(10);
    for (int block = 0; block < 3; ++block) {
      allocate(model_call(10, {{"/job/model.py", 31, "forward"}}), 2 * kMiB);
      train(1);
    }
    allocate(model_call(10, {{"/job/model.py", 32, "forward"}}), 2 * kMiB);
  }
  ASSERT_THAT(growth(), ElementsAre("warning 31"));
  EXPECT_THAT(other_lines(), ElementsAre(10, 9, 32));
  EXPECT_THAT(findings[0].summary, HasSubstr("12.0 MiB a step"));
}

TEST_F(Growth, UnrelatedLeaksAreSeparateAndRanksAreMerged) {
  for (uint32_t rank = 0; rank < 2; ++rank) {
    TraceBuilder other(200 + rank);
    other.open_context(rank, other.line(1));
    for (int step = 0; step < 20; ++step) {
      other.allocate(other.line(10), 8 * kMiB, rank);
      other.allocate(other.line(11), 4 * kMiB, rank);
    }
    other.write(scratch.path());
  }
  ASSERT_THAT(growth(), ElementsAre("warning 10", "warning 11"));
  EXPECT_EQ(findings[0].processes.size(), 2);
  EXPECT_THAT(findings[0].gpus, ElementsAre(0, 1));
}

TEST_F(Growth, ALeakThatMainFreesOnReturnIsStillALeak) {
  free_all(collect(stack({{{"/job/train.py", 10, "main"}, {"/job/train.py", 99}}}), 40), line(99));
  work(line(100), 0, 1, Work::kSync);
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(Growth, CommunicatorsThatAreDestroyedAtTheEndAreStillALeak) {
  const uint32_t group = stack({{{"/job/train.py", 10}}, {{"/nowhere/libnccl.so.2", 1}}});
  std::vector<Event> buffers;
  for (int epoch = 0; epoch < 8; ++epoch) {
    buffers.push_back(allocate(group, 128 * kMiB, 0, Memory::kDirect));
    work(line(11), 0);
  }
  free_all(buffers, line(12));
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(Growth, ResultsThatAreFreedOnPurposeAreANote) {
  free_all(collect(line(10), 40), line(11));
  EXPECT_THAT(growth(), ElementsAre("note 10"));
}

TEST_F(Growth, ALastEvaluationThatFreesItsPredictionsIsANote) {
  train(300);
  free_all(collect(stack({{{"/job/train.py", 10, "evaluate"}, {"/job/train.py", 99}}}), 40),
           line(99));
  EXPECT_THAT(growth(), ElementsAre("note 10"));
}

TEST_F(Growth, LoadingEndsBeforeTheLoop) {
  for (int index = 0; index < 100; ++index) allocate(line(10), 16 * kMiB);
  train(20);
  EXPECT_THAT(growth(), IsEmpty());
}

TEST_F(Growth, BuffersForALoopOfKernelsAreNoLeak) {
  work(line(9), 0, 1000);
  for (int index = 0; index < 20; ++index) allocate(line(10), 16 * kMiB, 0, Memory::kDirect);
  for (int second = 0; second < 3; ++second) add({.amount = 2000, .op = Op::kWorkCount});
  EXPECT_THAT(growth(), IsEmpty());
}

TEST_F(Growth, LoadingAModelAndOnePassThroughItAreNoLeak) {
  const uint32_t load =
      stack({{{kPackages + "torch/nn/modules/module.py", 930, "_apply"}, {"/job/train.py", 9}}});
  for (int index = 0; index < 60; ++index) allocate(load, 4 * kMiB);
  call_model(10);
  for (int index = 0; index < 30; ++index) allocate(layer(10), 4 * kMiB);
  EXPECT_THAT(growth(Ending::kKill), IsEmpty());
}

TEST_F(Growth, AnOptimizersFirstStepIsNoLeak) {
  const uint32_t step =
      stack({{{kPackages + "torch/optim/sgd.py", 430, "_multi_tensor_sgd"}, {"/job/train.py", 9}}});
  for (int index = 0; index < 60; ++index) allocate(step, 4 * kMiB);
  EXPECT_THAT(growth(), IsEmpty());
}

TEST_F(Growth, ManyPassesThroughASmallModelAreALeak) {
  for (int index = 0; index < 4; ++index) allocate(line(9), kMiB);
  for (int index = 0; index < 30; ++index) {
    call_model(10);
    allocate(layer(10), 4 * kMiB);
  }
  EXPECT_THAT(growth(), ElementsAre("warning 10"));
}

TEST_F(Growth, ACacheThatResetsIsQuietEvenWhenItsLastRequestIsTheLongest) {
  for (const int tokens : {20, 30, 25}) free_all(collect(line(10), tokens), line(9));
  collect(line(10), 60);
  EXPECT_THAT(growth(), IsEmpty());
}

TEST_F(Growth, AFullReplayBufferIsQuiet) {
  std::deque<Event> buffer;
  for (int step = 0; step < 200; ++step) {
    buffer.push_back(collect(line(10), 1)[0]);
    if (buffer.size() > 160) free(buffer.front()), buffer.pop_front();
  }
  EXPECT_THAT(growth(), IsEmpty());
}

TEST_F(Growth, APlanCacheThatFilledWhileTheLoopWentOnIsQuiet) {
  collect(line(10), 100);
  train(50);
  EXPECT_THAT(growth(), IsEmpty());
}

TEST_F(Growth, InputsOfVaryingOrRisingLengthAreQuiet) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  Event varying = allocate(line(9), kMiB);
  Event rising = allocate(line(9), kMiB);
  for (uint64_t step = 1; step < 200; ++step) {
    free(std::exchange(varying, allocate(line(10), (random() % 200 + 1) * kMiB)));
    free(std::exchange(rising, allocate(line(11), step * kMiB)));
    temporary(line(12), step * kMiB);
  }
  EXPECT_THAT(growth(), IsEmpty());
}

}  // namespace
}  // namespace vramtrace::test
