#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

// The process opens GPU 1 at line 1, and works there.
class StrayContext : public TraceTest {
 protected:
  StrayContext() { open_context(1, line(1)); }

  std::vector<std::string> strays(Ending ending = Ending::kExit, const FindOptions& options = {}) {
    return verdicts("stray-context", ending, options);
  }
  void train(int steps) { work(line(5), 1, steps); }
  uint32_t torch_call(const std::string& file, const std::string& function) {
    return stack({{{kPackages + file, 7, function}, {"/job/train.py", 10}}});
  }
};

TEST_F(StrayContext, NamesTheOpeningLineItsCostAndEveryLaterLine) {
  open_context(0, torch_call("torch/cuda/__init__.py", "synchronize"));
  for (int step = 0; step < 50; ++step) {
    train(1);
    work(line(20), 0, 2, Work::kSync);
  }
  work(line(30), 0, 1, Work::kTouch);
  add({.amount = 100, .op = Op::kWorkCount, .detail = detail_of(Work::kSync)});
  ASSERT_THAT(strays(), ElementsAre("error 10"));
  EXPECT_EQ(findings[0].summary, "Stray context on GPU 0: 343 MiB");
  EXPECT_THAT(other_lines(), ElementsAre(20, 30));
  EXPECT_THAT(findings[0].fix, HasSubstr("torch.cuda.synchronize(1)"));
}

TEST_F(StrayContext, ACheckpointIsStrayThoughItsCopiesOutnumberTheKernels) {
  const uint32_t load = torch_call("torch/serialization.py", "load");
  open_context(0, load);
  allocate(load, 4000 * kMiB);
  work(load, 0, 600, Work::kCopy);
  train(50);
  ASSERT_THAT(strays(), ElementsAre("error 10"));
  EXPECT_THAT(findings[0].fix, HasSubstr("map_location"));
}

TEST_F(StrayContext, RanksShareOneFindingAndTheirLaunchersHintBreaksATie) {
  for (uint32_t rank = 0; rank < 4; ++rank) {
    TraceBuilder other(200 + rank);
    other.set_rank(rank);
    const uint32_t barrier = other.stack(
        {{{kPackages + "torch/distributed/c10d.py", 7, "barrier"}, {"/job/train.py", 10}}});
    other.open_context(0, barrier);
    other.work(barrier, 0, 3);
    if (rank % 2 == 1) other.open_context(1, other.line(11));
    other.work(other.line(12), rank % 2, 2);
    other.write(scratch.path());
  }
  ASSERT_THAT(strays(), ElementsAre("error 10"));
  EXPECT_EQ(findings[0].summary, "Stray context on GPU 0: 2 x 343 MiB (ranks 1,3)");
  EXPECT_THAT(findings[0].fix, HasSubstr("device_id="));
}

TEST_F(StrayContext, TheFixForAThreadOrALibrarySaysSo) {
  train(50);
  open_context(0, stack({.python = {{"/job/train.py", 10, "finish"}}, .thread_origin = line(8)}));
  TraceBuilder other(200);
  other.open_context(1, other.line(1));
  other.work(other.line(5), 1, 50);
  other.open_context(0, other.stack({{{kPackages + "tuner/probe.py", 3}, {"/job/train.py", 11}}}));
  other.write(scratch.path());
  ASSERT_THAT(strays(), ElementsAre("error 10", "error 11"));
  EXPECT_THAT(findings[0].fix, HasSubstr("at the start of this thread"));
  EXPECT_THAT(findings[1].fix,
              testing::AllOf(HasSubstr("tuner/probe.py:3"), HasSubstr("CUDA_VISIBLE_DEVICES=1")));
}

TEST_F(StrayContext, TheFixNamesTheGpuAsTheJobsOwnListDoes) {
  set_fact("env:CUDA_VISIBLE_DEVICES", "2, 5");
  train(50);
  open_context(0, stack({{{kPackages + "tuner/probe.py", 3}, {"/job/train.py", 11}}}));
  ASSERT_THAT(strays(), ElementsAre("error 11"));
  EXPECT_THAT(findings[0].fix, HasSubstr("CUDA_VISIBLE_DEVICES=5 "));
}

TEST_F(StrayContext, MemoryOnAGpuIsNoContext) {
  train(50);
  allocate(line(11), 512 * kMiB, 0, Memory::kDirect);
  EXPECT_THAT(strays(), IsEmpty());
  EXPECT_EQ(job.processes.at(0)->use_of(0)->peak.context_bytes, 0);
}

TEST_F(StrayContext, PointsOutABareDeviceStatement) {
  const std::string file = scratch.write(
      "job.py", "with torch.cuda.device(1): pass\ntorch.cuda.device(int(n))  # pick\nx.cuda()\n");
  open_context(0, stack({{{file, 3}}}));
  train(50);
  ASSERT_THAT(strays(), ElementsAre("error 3"));
  EXPECT_THAT(findings[0].fix,
              testing::ContainsRegex(R"(torch.cuda.set_device\(1\) at \S*/job.py:2)"));
}

TEST_F(StrayContext, ALittleWorkAtEveryStepIsIntended) {
  open_context(0, line(10));
  for (int step = 0; step < 20; ++step) {
    work(line(11), 0, 1, Work::kCopy);
    train(40);
  }
  EXPECT_THAT(strays(), IsEmpty());
}

TEST_F(StrayContext, OneKernelOnEachGpuIsIntended) {
  open_context(0, line(10));
  work(line(11), 0);
  train(1);
  EXPECT_THAT(strays(), IsEmpty());
}

TEST_F(StrayContext, ALateEvaluationIsANote) {
  train(900);
  open_context(0, line(10));
  work(line(11), 0, 20);
  EXPECT_THAT(strays(), ElementsAre("note 10"));
}

TEST_F(StrayContext, ARunThatDiedEarlyIsANote) {
  open_context(0, line(10));
  allocate(line(10), kMiB);
  train(100);
  EXPECT_THAT(strays(Ending::kCrash), ElementsAre("note 10"));
}

TEST_F(StrayContext, ARunThatFinishedManyStepsDidNotDieEarly) {
  open_context(0, line(10));
  allocate(line(10), kMiB);
  train(100);
  for (int step = 0; step < 20; ++step) add({.op = Op::kMark, .detail = detail_of(Mark::kStep)});
  EXPECT_THAT(strays(Ending::kCrash), ElementsAre("error 10"));
}

TEST_F(StrayContext, ARunThatWasKilledInItsLoopIsStillJudged) {
  open_context(0, line(10));
  train(100);
  EXPECT_THAT(strays(Ending::kKill), ElementsAre("error 10"));
}

TEST_F(StrayContext, ExpectedGpusDecide) {
  open_context(0, line(10));
  train(100);
  EXPECT_THAT(strays(Ending::kExit, {.expected_gpus = {{0}}}), ElementsAre("error 1"));
}

}  // namespace
}  // namespace vramtrace::test
