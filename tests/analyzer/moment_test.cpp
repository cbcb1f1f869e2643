// vramtrace report --at.
#include <nlohmann/json.hpp>

#include "tests/analyzer/trace_fixture.h"

namespace vramtrace::test {
namespace {

// An event comes every millisecond, and each of 300 takes 1 MiB.
class Moment : public TraceTest {
 protected:
  Moment() {
    open_context(0, line(1));
    for (int block = 0; block < 300; ++block) allocate(line(2), kMiB);
    write(scratch / "trace");
  }

  Result report(const Arguments& options) const {
    return scratch.run(Arguments{vramtrace(), "report", "trace"} + options);
  }
};

TEST_F(Moment, TheHeadingAndTheJsonHaveTheTimeThatWasGiven) {
  EXPECT_THAT(report({"--at", "125.5ms"}).out, HasSubstr("At 0.1255 s on GPU 0"));
  const auto json = nlohmann::json::parse(report({"--at", "125.5ms", "--json"}).out);
  EXPECT_EQ(json.at("processes").at(0).at("gpus").at(0).at("at").at("seconds"), 0.1255);
  EXPECT_EQ(json.at("simulated"), false);
}

TEST_F(Moment, ATimePastTheEndIsRefused) {
  const Result result = report({"--at", "90"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("--at '90': the job lasted 0.3 s"));
}

TEST_F(Moment, ATimeBeforeTheFirstContextSaysSo) {
  EXPECT_THAT(report({"--at", "0"}).out, HasSubstr("At 0 s the job held nothing on a GPU"));
}

TEST_F(Moment, ATimeInTheCleanUpHasWhatWasLeft) {
  TraceBuilder tidy(200);
  tidy.open_context(1, tidy.line(1));
  const Event block = tidy.allocate(tidy.line(2), 1024 * kMiB, 1);
  tidy.allocate(tidy.line(3), 100 * kMiB, 1);
  tidy.add({.op = Op::kShutdown});
  tidy.free(block);
  tidy.work(tidy.line(4), 1, 100);
  tidy.write(scratch / "trace");
  EXPECT_THAT(report({"--at", "0.05"}).out, HasSubstr("cuda:1): 443 MiB"));
}

TEST_F(Moment, AProcessThatHasExitedHoldsNothing) {
  TraceBuilder brief(200);
  brief.open_context(1, brief.line(1));
  brief.allocate(brief.line(2), 1024 * kMiB, 1);
  brief.write(scratch / "trace");
  const std::string text = report({"--at", "0.25"}).out;
  EXPECT_THAT(text, HasSubstr("At 0.25 s on GPU 0"));
  EXPECT_THAT(text, testing::Not(HasSubstr("At 0.25 s on GPU 1")));
}

}  // namespace
}  // namespace vramtrace::test
