// The trace survives the job's death, and the job survives the trace's.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/recorder/recording.h"
#include "tests/support/report.h"

namespace vramtrace::test {
namespace {

using testing::HasSubstr;

struct Death {
  std::string name;
  int status;
  unsigned seed;
};

class Killed : public testing::TestWithParam<Death> {};

TEST_P(Killed, LosesNoCallThatReturned) {
  constexpr int kKills = 70;
  constexpr uint64_t kThreads = 3;
  std::minstd_rand random(GetParam().seed);
  for (int kill = 0; kill < kKills; ++kill) {
    const Scratch scratch;
    const std::string delay = std::to_string(random() % 30'000);
    SCOPED_TRACE("after " + delay + " us");
    // The smallest ring, so that the writer is busy at most of these moments.
    const Result result = record(scratch, {job("victim"), "counts", GetParam().name, delay},
                                 {{"VRAMTRACE_MAX_SIZE", "1MiB"}});
    ASSERT_EQ(result.status, GetParam().status) << result.err;

    Totals returned;
    const std::string counts = read_file(scratch / "counts");
    ASSERT_EQ(counts.size(), sizeof returned);
    std::memcpy(&returned, counts.data(), sizeof returned);
    const auto processes = read_processes(scratch / "trace");
    const Totals traced = totals_of(processes);
    ASSERT_GE(traced.allocations, returned.allocations);
    ASSERT_GE(traced.frees, returned.frees);
    ASSERT_LE(traced.allocations + traced.frees, returned.allocations + returned.frees + kThreads);

    const trace::ProcessTrace& process = processes.at(0);
    EXPECT_FALSE(process.damaged);
    EXPECT_EQ(process.records.exit.has_value(), GetParam().name == "_exit");
    for (const ledger::StackTotals& totals : process.ledger.state().stacks) {
      ASSERT_TRUE(process.records.stacks.has(totals.stack));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Recorder, Killed,
                         testing::Values(Death{"kill", 137, 1}, Death{"segv", 139, 2},
                                         Death{"_exit", 3, 3}),
                         [](const auto& test) {
                           return "by_" + test.param.name.substr(test.param.name[0] == '_');
                         });

const Arguments kBusyJob = {job("long_run"), "4000"};

Environment bad_disk(const std::string& fault) {
  return {{"LD_PRELOAD", recorder_library() + ":" + job_library("bad_disk")},
          {"BAD_DISK", fault},
          {"VRAMTRACE_MAX_SIZE", "8MiB"}};
}

void expect_one_warning(const Result& result, const std::string& cause, const std::string& path) {
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(std::count(result.out.begin(), result.out.end(), '\n'), 2) << "the job must finish";
  EXPECT_EQ(std::count(result.err.begin(), result.err.end(), '\n'), 1) << result.err;
  EXPECT_THAT(result.err, testing::StartsWith("vramtrace: "));
  EXPECT_THAT(result.err, HasSubstr(cause));
  EXPECT_THAT(result.err, HasSubstr(path));
}

TEST(BadDisk, FullFromTheStart) {
  for (const char* fault : {"full:0", "full:30", "full:5000"}) {
    const Scratch scratch;
    expect_one_warning(record(scratch, kBusyJob, bad_disk(fault)), "No space left",
                       scratch / "trace");
  }
}

TEST(BadDisk, QuotaReachedMidwayKeepsTheStartAndSaysWhatIsMissing) {
  const Scratch scratch;
  expect_one_warning(record(scratch, kBusyJob, bad_disk("quota:1300000")), "quota exceeded",
                     scratch / "trace");
  const nlohmann::json report = json_report(scratch, "trace");
  EXPECT_FALSE(report["processes"][0]["complete"]);
  EXPECT_GT(report["processes"][0]["events"], 10'000);
  EXPECT_THAT(report["warnings"].dump(), HasSubstr("quota exceeded"));
}

TEST(BadDisk, FileSizeLimitRaisesNoSignal) {
  const Scratch scratch;
  // The first run, unrecorded, creates the simulator's own file.
  const std::string script = R"(LD_PRELOAD= "$@" >/dev/null; exec prlimit --fsize=3000000 "$@")";
  const Result result = record(scratch, Arguments{"sh", "-c", script, "sh"} + kBusyJob);
  expect_one_warning(result, "File too large", scratch / "trace");
}

TEST(BadDisk, UnwritableDirectory) {
  const Scratch scratch;
  const std::string inside_a_file = scratch.write("file", "") + "/trace";
  expect_one_warning(record(scratch, kBusyJob, {{"VRAMTRACE_OUTPUT", inside_a_file}}),
                     "Not a directory", inside_a_file);
}

TEST(BadDisk, WarningIntoAClosedPipeRaisesNoSignal) {
  const Scratch scratch;
  const std::string script = R"(mkfifo pipe; true <pipe & exec 2>pipe; wait; exec "$@")";
  const Result result = record(scratch, Arguments{"sh", "-c", script, "sh"} + kBusyJob,
                               {{"VRAMTRACE_OUTPUT", "/proc/nowhere"}});
  EXPECT_EQ(result.status, 0);
}

TEST(BadDisk, WithoutSharedMappingsEverythingIsStillRecorded) {
  const Scratch scratch;
  expect_one_warning(record(scratch, kBusyJob, bad_disk("no-mmap")), "No such device",
                     scratch / "trace");
  EXPECT_EQ(totals_of(read_processes(scratch / "trace")).allocations, 4000 * 50 + 1000 + 1);
  EXPECT_THAT(json_report(scratch, "trace")["warnings"].dump(), HasSubstr("a kill can lose"));
}

TEST(BadDisk, ExitAtOnceWithoutSharedMappingsIsNoDamage) {
  const Scratch scratch;
  const Result result =
      record(scratch, {job("victim"), "counts", "_exit", "1000"}, bad_disk("no-mmap"));
  ASSERT_EQ(result.status, 3) << result.err;
  const auto processes = read_processes(scratch / "trace");
  EXPECT_TRUE(processes.at(0).records.exit.has_value());
  EXPECT_FALSE(processes.at(0).damaged);
}

TEST(Directory, ASecondRunNeverMixesWithTheFirst) {
  const Scratch scratch;
  const Arguments command = {job("hazard_small_stack")};
  EXPECT_EQ(record(scratch, command, {{"VRAMTRACE_RUN_ID", "a"}}).err, "");
  EXPECT_EQ(record(scratch, command, {{"VRAMTRACE_RUN_ID", "a"}}).err, "");
  EXPECT_THAT(record(scratch, command, {{"VRAMTRACE_RUN_ID", "b"}}).err,
              HasSubstr("holds another run"));
  EXPECT_EQ(read_processes(scratch / "trace").size(), 2U);
  EXPECT_EQ(read_processes(scratch / "trace-b").size(), 1U);
}

TEST(Directory, IsPrivateAndHoldsNoSecrets) {
  namespace fs = std::filesystem;
  const Scratch scratch;
  record(scratch, {job("hazard_small_stack"), "--api-key", "hunter2"},
         {{"HF_TOKEN", "hunter2"}, {"RANK", "3"}});
  const auto others = fs::perms::group_all | fs::perms::others_all;
  EXPECT_EQ(fs::status(scratch / "trace").permissions() & others, fs::perms::none);
  for (const auto& entry : fs::recursive_directory_iterator(scratch / "trace")) {
    EXPECT_EQ(entry.status().permissions() & others, fs::perms::none) << entry;
  }
  const trace::Records records = read_processes(scratch / "trace").at(0).records;
  EXPECT_THAT(records.identity->command, testing::ElementsAre(testing::_, "--api-key", "***"));
  EXPECT_EQ(records.fact("env:RANK"), "3");
  EXPECT_EQ(records.fact("env:HF_TOKEN"), std::nullopt);
}

}  // namespace
}  // namespace vramtrace::test
