// vramtrace check, and suppression files.
#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

using namespace std::string_literals;

// One error, a stray context at line 10 in Trainer.resume, and a peak of 2 GiB.
class Check : public TraceTest {
 protected:
  Check() {
    open_context(1, line(1));
    allocate(line(2), (2048 - 343) * kMiB, 1);
    work(line(5), 1, 50);
    open_context(0, stack({{{kPackages + "tuner/probe.py", 3, "probe"},
                            {"/job/my code/resume.py", 10, "Trainer.resume"},
                            {"/job/train.py", 4}}}));
    write(scratch.path() / "trace");
  }

  Result check(const Arguments& options) const {
    return scratch.run(Arguments{vramtrace(), "check", "trace"} + options);
  }
  Result check_with(const std::string& rules) const {
    scratch.write("rules", rules);
    return check({"--suppress", "rules"});
  }
};

TEST_F(Check, FailsOnAFindingAboveANoteOrOnTheChosenKinds) {
  const Result result = check({});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("check failed: stray-context at /job/my code/resume.py:10"));
  EXPECT_EQ(check({"--fail-on", "growth,oom"}).status, 0);
  EXPECT_EQ(check({"--fail-on", "growth, Stray_Context"}).status, 1);
  EXPECT_EQ(check({"--fail-on", "all:error"}).status, 1);
  EXPECT_EQ(check({"--expect-gpus", "0-1"}).status, 0);
}

TEST_F(Check, ANoteFailsOnlyOnRequest) {
  TraceBuilder probe(200);
  probe.open_context(0, probe.line(7));
  probe.write(scratch.path() / "trace");
  EXPECT_EQ(check({"--fail-on", "idle-context"}).status, 0);
  EXPECT_EQ(check({"--fail-on", "idle-context:note"}).status, 1);
}

TEST_F(Check, FailsOnADamagedTrace) {
  TraceBuilder other(200);
  other.open_context(0, other.line(7));
  other.work(other.line(8), 0, 50);
  const std::filesystem::path folder = other.write(scratch.path() / "trace");
  ASSERT_EQ(check({"--fail-on", "none"}).status, 0);
  for (const char* file : {"events-1", "records"}) {
    scratch.write(folder / file, "not what it was, and long enough for a header");
    const Result result = check({"--fail-on", "none"});
    EXPECT_EQ(result.status, 1) << file;
    EXPECT_THAT(result.out, HasSubstr("check failed: the trace is damaged"));
    EXPECT_THAT(result.out, testing::Not(HasSubstr("did no work")));
  }
}

TEST_F(Check, ThePeakMayEqualItsLimit) {
  for (const char* size : {"2GiB", "2 GB", "2g", "2048M", "2.5G"}) {
    EXPECT_EQ(check({"--fail-on", "none", "--max-peak", size}).status, 0) << size;
  }
  const Result result = check({"--fail-on", "none", "--max-peak", "1.5G"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("2.0 GiB on GPU 1 (pid 100) is 512 MiB over"));
}

TEST_F(Check, ACacheThatGrowsAfterThePeakOfTensorsCounts) {
  TraceBuilder other(200);
  other.open_context(0, other.line(7));
  other.temporary(other.line(8), 100 * kMiB);
  other.free(other.allocate(other.line(9), (4096 - 343) * kMiB, 0, Memory::kCache));
  other.write(scratch.path() / "trace");
  const Result result = check({"--fail-on", "none", "--max-peak", "3G"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("4.0 GiB on GPU 0 (pid 200) is 1.0 GiB over"));
  EXPECT_THAT(result.out, HasSubstr("(pid 200, cuda:0): 4.0 GiB"));
}

Event reading_of(uint64_t bytes, uint32_t stack = 0) {
  return {.amount = bytes,
          .stack = stack,
          .op = Op::kSample,
          .detail = detail_of(Metric::kProcessBytes)};
}

TEST_F(Check, TheRoundingOfFreedBlocksIsNoPartOfALaterTotal) {
  TraceBuilder other(200);
  other.open_context(0, other.line(7));
  std::vector<Event> blocks(500);
  for (Event& block : blocks)
    block = other.allocate(other.line(8), kMiB + 4096, 0, Memory::kDirect);
  other.add(reading_of((343 + 1000) * kMiB));
  for (const Event& block : blocks) other.free(block);
  other.allocate(other.line(9), 2000 * kMiB, 0, Memory::kDirect);
  other.add(reading_of((343 + 2000) * kMiB));
  other.write(scratch.path() / "trace");
  EXPECT_EQ(check({"--fail-on", "none", "--max-peak", "2343M"}).status, 0);
  EXPECT_EQ(check({"--fail-on", "none", "--max-peak", "2342M"}).status, 1);
}

TEST_F(Check, HiddenGrowthAfterThePeakHasItsLine) {
  TraceBuilder other(200);
  other.open_context(0, other.line(7));
  other.add(reading_of(343 * kMiB));
  other.temporary(other.line(8), 100 * kMiB);
  other.add(reading_of((343 + 3072) * kMiB, other.line(9)));
  other.write(scratch.path() / "trace");
  EXPECT_THAT(check({}).out, testing::ContainsRegex("Unattributed grew by 3.0 GiB .*train.py:9"));
}

TEST_F(Check, EveryContextOnAGpuHasItsLine) {
  TraceBuilder other(200);
  for (const uint32_t number : {71, 72, 72}) other.open_context(0, other.line(number));
  other.write(scratch.path() / "trace");
  EXPECT_THAT(check({}).out,
              testing::ContainsRegex("GPU 0, 2 times \\(pid 200\\) +[./a-z]*train.py:72"));
}

TEST_F(Check, ExpandableSegmentsThatFillTheGpuAndRollBackDoNotCount) {
  TraceBuilder other(200);
  other.open_context(0, other.line(7));
  Event page{.address = kSyntheticAddress | 1,
             .amount = 20 * kMiB,
             .stack = other.line(8),
             .detail = detail_of(Memory::kCache)};
  other.add(page);
  ++page.address;
  page.amount = 16000 * kMiB;
  other.add(page);
  other.fail(other.line(8), 20 * kMiB, Memory::kCache);
  other.free(page);
  other.write(scratch.path() / "trace");
  EXPECT_EQ(check({"--fail-on", "none", "--max-peak", "3G"}).status, 0);
}

TEST_F(Check, AnExpectedGpuThatTheJobNeverSawIsNamed) {
  EXPECT_THAT(check({"--expect-gpus", "1,7"}).err,
              HasSubstr("names GPU 7, but the job saw only GPUs 0-1"));
  EXPECT_EQ(check({"--expect-gpus", "0-1"}).err, "");
}

TEST_F(Check, FailsWhenNothingWasRecorded) {
  TraceBuilder(200).write(scratch.path() / "no-context");
  scratch.run({vramtrace(), "run", "-o", "no-cuda", "--", "true"});
  for (const char* trace : {"no-context", "no-cuda"}) {
    const Result result = scratch.run({vramtrace(), "check", trace, "--fail-on", "none"});
    EXPECT_EQ(result.status, 1) << trace;
    EXPECT_THAT(result.out, HasSubstr("check failed: nothing was recorded"));
  }
}

TEST_F(Check, UnusableOptionsNameTheirCause) {
  for (const auto& [option, value, cause] :
       {std::tuple("--fail-on", "leak", "the kinds are stray-context"),
        {"--fail-on", "oom:bad", "is not error, warning or note"},
        {"--max-peak", "1,5G", "a comma is ambiguous"},
        {"--max-peak", "20", "that is 20 bytes. Give a unit"},
        {"--expect-gpus", "3-1", "runs backwards"},
        {"--suppress", "missing", "missing: No such file"},
        {"--suppress", "trace", "trace: Is a directory"},
        {"--suppress", "/dev/zero", "over 1 MiB"}}) {
    const Result result = check({option, value});
    EXPECT_EQ(result.status, 2) << value;
    EXPECT_THAT(result.err, HasSubstr(cause));
  }
}

TEST_F(Check, ASuppressionMatchesKindFileAndFunction) {
  for (const char* rule : {"stray-context", "* resume.py", "stray-context resume.py:10 resume",
                           "stray-context 'my code/*.py' Trainer.resume", "* tuner", "* * prob?"}) {
    EXPECT_THAT(check_with(rule).out,
                testing::AllOf(HasSubstr("1 finding suppressed"), HasSubstr("check passed")))
        << rule;
  }
  for (const char* rule : {"growth", "* train.py", "* sume.py", "* resume.py:11", "* * sume"}) {
    const Result result = check_with(rule);
    EXPECT_EQ(result.status, 1) << rule;
    EXPECT_THAT(result.err, HasSubstr("rules:1: this suppression hid nothing"));
  }
}

TEST_F(Check, TheJsonCountsWhatWasSuppressed) {
  const std::string rules = scratch.write("rules", "stray-context");
  EXPECT_THAT(scratch.run({vramtrace(), "report", "trace", "--json", "--suppress", rules}).out,
              testing::AllOf(HasSubstr(R"("findings": [])"), HasSubstr(R"("suppressed": 1)")));
}

TEST_F(Check, ASuppressionFileReadsTheSameFromAnyEditor) {
  for (const std::string& text :
       {"\uFEFFstray-context resume.py\r\n\r\n"s, "# why\r\rstray-context\tresume.py  # see #1\r"s,
        "  STRAY-CONTEXT\u00A0\"my code\\resume.py\" "s, "\xFF\xFE*\0\r\0\n\0"s,
        "# caf\xE9\nstray-context\n"s}) {
    const Result result = check_with(text);
    EXPECT_EQ(result.status, 0) << text;
    EXPECT_EQ(result.err, "");
  }
}

TEST_F(Check, ABadSuppressionNamesItsLineAndCause) {
  for (const auto& [rule, cause] : {std::pair("stray train.py", "no kind of finding"),
                                    {"growth,train.py", "with spaces between"},
                                    {"growth a.py f g", "too many words"},
                                    {"growth a.py:f", "not a line number"},
                                    {"growth \"a.py", "not closed"}}) {
    const Result result = check_with("# rules\r\n\r\n"s + rule);
    EXPECT_EQ(result.status, 2) << rule;
    EXPECT_THAT(result.err, testing::AllOf(HasSubstr("rules:3: "), HasSubstr(cause)));
  }
}

}  // namespace
}  // namespace vramtrace::test
