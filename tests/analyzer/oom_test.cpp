// oom, imbalance, and the groups that they make with other findings.
#include "analyzer/findings/grouping.h"
#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

class Oom : public TraceTest {
 protected:
  static constexpr uint64_t kGiB = 1024 * kMiB;

  Oom() { open_context(0, line(1)); }

  // A tensor at the start of a segment of its own.
  void hold(uint32_t number, uint64_t bytes, uint64_t segment_bytes = 0) {
    Event block{.address = ++segments_ << 40,
                .amount = std::max(bytes, segment_bytes),
                .stack = line(number),
                .detail = detail_of(Memory::kCache)};
    add(block);
    block.amount = bytes;
    block.detail = detail_of(Memory::kTensor);
    if (bytes > 0) add(block);
  }
  // As PyTorch fails: CUDA refuses twice, and then it gives up. Only failures have native frames.
  void refuse(uint64_t bytes, const std::map<uint32_t, uint64_t>& others = {}) {
    for (const Memory memory : {Memory::kCache, Memory::kCache, Memory::kTensor}) {
      fail(stack({{{"/job/train.py", 50}}, {{"/lib/libc10.so", 1}}}), bytes, memory, others);
    }
  }
  void train(int steps) {
    while (steps-- > 0) {
      temporary(line(50));
      work(line(50), 0);
      backward(51);
    }
  }
  std::string cause() {
    EXPECT_THAT(verdicts("oom", Ending::kCrash), ElementsAre("error 50"));
    return findings.at(0).cause;
  }

 private:
  uint64_t segments_ = 0;
};

TEST_F(Oom, TooLargeCountsTheContextAndComesBeforeNeighbours) {
  refuse(16 * kGiB - 100 * kMiB, {{7, kGiB}});
  EXPECT_EQ(cause(), "too-large");
}

TEST_F(Oom, NamesTheOtherProcessesAndWhichAreOfThisJob) {
  TraceBuilder other(200);
  other.set_rank(1);
  other.open_context(0, other.line(7));
  other.write(scratch.path());
  hold(2, 4 * kGiB);
  refuse(4 * kGiB, {{200, 343 * kMiB}, {999, 9 * kGiB}});
  EXPECT_EQ(cause(), "other-process");
  EXPECT_THAT(findings[0].details,
              testing::Contains(HasSubstr("pid 999 (9.0 GiB), rank 1 of this job (343 MiB)")));
  EXPECT_THAT(other_lines(), ElementsAre(7, 2));
}

TEST_F(Oom, ANeighbourIsNotBlamedWhenTheRequestWouldFailWithoutIt) {
  hold(2, 13 * kGiB);
  refuse(4 * kGiB, {{999, kGiB}});
  EXPECT_EQ(cause(), "full");
}

TEST_F(Oom, ADirectRequestCannotUseTheCache) {
  hold(2, 0, 12 * kGiB);
  fail(line(50), 8 * kGiB, Memory::kDirect);
  EXPECT_EQ(cause(), "held-by-cache");
  EXPECT_THAT(other_lines(), ElementsAre(2));
}

TEST_F(Oom, FragmentationNamesTheSmallBlockAndTheLargestFreeOne) {
  hold(2, 16 * kMiB, 10 * kGiB);
  refuse(10 * kGiB);
  EXPECT_EQ(cause(), "fragmentation");
  EXPECT_THAT(other_lines(), ElementsAre(2));
  EXPECT_EQ(findings[0].figures.at("largest_free_block_bytes"), 10 * kGiB - 16 * kMiB);
}

TEST_F(Oom, TheScrapsOfAFullCacheAreNoFragmentation) {
  hold(2, 15900 * kMiB, 15990 * kMiB);
  refuse(128 * kMiB);
  EXPECT_EQ(cause(), "full");
}

TEST_F(Oom, ALeakIsTheCauseAndItsLineIsNamed) {
  for (int step = 0; step < 62; ++step) {
    hold(2, 240 * kMiB, 256 * kMiB);
    train(1);
  }
  refuse(256 * kMiB);
  EXPECT_EQ(cause(), "growth");
  EXPECT_THAT(other_lines(), ElementsAre(2));
}

TEST_F(Oom, AMemoryFractionIsNoFragmentation) {
  hold(2, kGiB, 3 * kGiB);
  fail(line(50), 2 * kGiB + kMiB);
  EXPECT_EQ(cause(), "full");
  EXPECT_THAT(findings[0].details[0], HasSubstr("set_per_process_memory_fraction"));
}

TEST_F(Oom, AnOldPyTorchGivesUpWithoutSayingSo) {
  hold(2, 13 * kGiB);
  fail(line(50), 4 * kGiB, Memory::kCache);
  fail(line(50), 4 * kGiB, Memory::kCache);
  EXPECT_EQ(cause(), "full");
}

TEST_F(Oom, AGpuMayHaveNoRoomForAContext) {
  TraceBuilder late(200);
  late.fail(late.line(50), 0, Memory::kDirect, {{999, 16 * kGiB - 100 * kMiB}});
  late.write(scratch.path(), Ending::kCrash);
  EXPECT_EQ(cause(), "other-process");
  EXPECT_THAT(findings[0].summary, HasSubstr("a context did not fit"));
}

TEST_F(Oom, ARetryThatSucceedsIsNone) {
  fail(line(50), kGiB, Memory::kCache);
  hold(50, kGiB);
  EXPECT_THAT(verdicts("oom", Ending::kCrash), IsEmpty());
}

TEST_F(Oom, ASearchIsANoteThoughTheJobLaterFailsForAnotherReason) {
  refuse(32 * kGiB);
  train(100);
  EXPECT_THAT(verdicts("oom", Ending::kCrash), ElementsAre("note 50"));
}

TEST_F(Oom, ASearchThatEndsTheJobIsANote) {
  for (uint64_t bytes = kGiB; bytes < 16 * kGiB; bytes *= 2) temporary(line(50), bytes);
  refuse(16 * kGiB);
  EXPECT_THAT(verdicts("oom"), ElementsAre("note 50"));
}

TEST_F(Oom, ASwallowedFailureThatEndsTheWorkIsAWarning) {
  train(5);
  refuse(32 * kGiB);
  EXPECT_THAT(verdicts("oom"), ElementsAre("warning 50"));
}

TEST_F(Oom, AFailureThatATestExpectsIsANote) {
  train(5);
  fail(stack({{{"/job/train.py", 50, "test_it"},
               {kPackages + "_pytest/python.py", 1, "pytest_pyfunc_call"}}}),
       32 * kGiB);
  EXPECT_THAT(verdicts("oom"), ElementsAre("note 50"));
}

TEST_F(Oom, ATracebackThatPrintsTensorsIsNoRecovery) {
  refuse(32 * kGiB);
  for (int tensor = 0; tensor < 100; ++tensor)
    temporary(stack({{{kPackages + "torch/_tensor_str.py", 1, "_str"}}}));
  EXPECT_EQ(cause(), "too-large");
}

TEST_F(Oom, AnOldPyTorchSaysWhatItCannotShow) {
  set_fact("pytorch", "2.6.0+cu124");
  train(5);
  verdicts("oom", Ending::kCrash);
  EXPECT_THAT(job.warnings(), ElementsAre(HasSubstr("PyTorch 2.6 does not show that a forked")));
}

TEST_F(Oom, WeightsThatHaveFittedAreNotSaidNotToFit) {
  hold(2, 15 * kGiB);
  call_model(3);
  fail(stack({{{kPackages + "torch/nn/modules/module.py", 930, "_apply"}, {"/job/train.py", 50}}}),
       2 * kGiB);
  EXPECT_EQ(cause(), "full");
  EXPECT_THAT(findings[0].fix,
              testing::AllOf(HasSubstr("or free it"), testing::Not(HasSubstr("not fit"))));
}

TEST_F(Oom, SkippedBatchesAreAWarning) {
  for (int skip = 0; skip < 12; ++skip) {
    refuse(32 * kGiB);
    train(5);
  }
  EXPECT_THAT(verdicts("oom"), ElementsAre("warning 50"));
}

class OomGroup : public Oom {
 protected:
  void leak() {
    for (int step = 0; step < 62; ++step) {
      hold(2, 240 * kMiB, 256 * kMiB);
      train(1);
    }
  }
  std::vector<std::string> kinds_told() {
    write(scratch.path(), Ending::kCrash);
    load();
    findings = groups_of(find_all(job));
    std::vector<std::string> kinds;
    for (const Finding& group : findings) kinds.push_back(group.kind);
    return kinds;
  }
};

TEST_F(OomGroup, ALeakItsRetriesAndAnEmptyGpuAreOneProblem) {
  leak();
  for (int retry = 0; retry < 3; ++retry) {
    fail(line(9), kMiB, Memory::kCache);
    hold(9, kMiB);
  }
  refuse(256 * kMiB);
  ASSERT_THAT(kinds_told(), ElementsAre("oom"));
  EXPECT_THAT(findings[0].sequel, ElementsAre(HasSubstr("train.py:2: Memory grows by 240 MiB"),
                                              HasSubstr("train.py:9: 3 requests")));
  EXPECT_THAT(findings[0].fix, HasSubstr("at /job/train.py:2, find what keeps"));

  const auto run = [&](const Arguments& words) {
    return scratch.run(Arguments{vramtrace()} + words + Arguments{scratch.path()}).out;
  };
  EXPECT_THAT(run({"report"}), HasSubstr("1 problem in"));
  EXPECT_THAT(run({"report", "--json"}),
              testing::AllOf(HasSubstr(R"("kind": "growth")"), HasSubstr(R"("part_of": 1)")));
  EXPECT_THAT(run({"check"}), testing::EndsWith("\n\ncheck failed: oom at /job/train.py:50\n"));
  EXPECT_THAT(run({"check", "--fail-on", "growth"}), HasSubstr("check failed: growth"));
  const Scratch rules;
  EXPECT_THAT(run({"report", "--suppress", rules.write("rules", "oom")}),
              HasSubstr("error  Memory grows"));
}

TEST_F(OomGroup, EachLeakInAModelIsFixedAtItsCaller) {
  for (int step = 0; step < 62; ++step) {
    for (const uint32_t number : {26, 43}) {
      call_model(number, number);
      allocate(model_call(number, {{"/job/model.py", number + 100, "forward"}}), 120 * kMiB);
    }
    train(1);
  }
  refuse(2 * kGiB);
  ASSERT_THAT(kinds_told(), ElementsAre("oom"));
  EXPECT_THAT(findings[0].sequel.at(0), HasSubstr("model.py:126, called from /job/train.py:26: "));
  EXPECT_THAT(findings[0].fix, HasSubstr("at /job/train.py:26"));
}

TEST_F(OomGroup, ALeakThatDidNotCauseTheFailureStandsAlone) {
  leak();
  refuse(32 * kGiB);
  EXPECT_THAT(kinds_told(), testing::UnorderedElementsAre("oom", "growth"));
}

TEST_F(OomGroup, AHandlerThatFailsTooIsNoSecondProblem) {
  hold(2, 15 * kGiB);
  refuse(2 * kGiB);
  fail(line(60), kGiB, Memory::kDirect);
  ASSERT_THAT(kinds_told(), ElementsAre("oom"));
  EXPECT_THAT(findings[0].sequel, testing::Contains(HasSubstr("train.py:50: ")));
}

class Imbalance : public Oom {
 protected:
  // Both GPUs work at every step, and the second holds 500 MiB.
  void work_on_both(uint32_t stack, uint64_t bytes) {
    open_context(1, line(1));
    allocate(line(3), 500 * kMiB, 1);
    allocate(stack, bytes);
    temporary(stack_in("nn/parallel/" + wrapper + ".py", "forward"));
    for (uint16_t turn = 0; turn < 40; ++turn) work(line(5), turn % 2);
  }
  uint32_t stack_in(const std::string& file, const std::string& function) {
    return stack({{{kPackages + "torch/" + file, 7, function}, {"/job/train.py", 9}}});
  }

  std::string wrapper = "data_parallel";
};

TEST_F(Imbalance, RunningOutBesideAnEmptyGpu) {
  refuse(32 * kGiB);
  ASSERT_THAT(verdicts("imbalance", Ending::kCrash), ElementsAre("warning 50"));
  EXPECT_EQ(findings[0].summary, "GPU 0 ran out while GPU 1 stayed empty");
}

TEST_F(Imbalance, AnotherRanksGpuIsNotEmpty) {
  TraceBuilder other(200);
  other.allocate(other.line(2), kGiB, 1);
  other.write(scratch.path());
  refuse(32 * kGiB);
  EXPECT_THAT(verdicts("imbalance", Ending::kCrash), IsEmpty());
}

TEST_F(Imbalance, AGpuThatIsNotExpectedIsNotOffered) {
  refuse(32 * kGiB);
  EXPECT_THAT(verdicts("imbalance", Ending::kCrash, {.expected_gpus = {{0}}}), IsEmpty());
}

TEST_F(Imbalance, DataOnDataParallelsFirstGpuIsAWarning) {
  work_on_both(line(2), 2 * kGiB);
  EXPECT_THAT(verdicts("imbalance"), ElementsAre("warning 2"));
}

TEST_F(Imbalance, TheOptimizerOnDataParallelsFirstGpuIsANote) {
  work_on_both(stack_in("optim/adam.py", "_init_group"), 2 * kGiB);
  EXPECT_THAT(verdicts("imbalance"), ElementsAre("note 9"));
}

TEST_F(Imbalance, AnUnevenSplitWithRoomToSpareIsANote) {
  wrapper = "other";
  work_on_both(line(2), 4 * kGiB);
  EXPECT_THAT(verdicts("imbalance"), ElementsAre("note 2"));
}

TEST_F(Imbalance, AnUnevenSplitThatFillsAGpuIsAWarning) {
  wrapper = "other";
  work_on_both(line(2), 12 * kGiB);
  EXPECT_THAT(verdicts("imbalance"), ElementsAre("warning 2"));
}

}  // namespace
}  // namespace vramtrace::test
