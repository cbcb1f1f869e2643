// `vramtrace run` and `vramtrace report` as a user's shell and scripts see them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/support/command.h"
#include "tests/support/report.h"

namespace vramtrace::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::UnorderedElementsAre;

class Cli : public testing::Test {
 protected:
  static Arguments launcher() { return {vramtrace(), "run", "-o", "trace", "--simulate", "1"}; }
  static Arguments job(const Arguments& steps) {
    return Arguments{build_path("tests/bin/cli_job")} + steps;
  }

  Result run(const Arguments& command, const Environment& environment = {}) const {
    return scratch.run(launcher() + Arguments{"--"} + command, environment);
  }
  Result report(const std::string& trace) const {
    return scratch.run({vramtrace(), "report", trace});
  }
  json processes() const { return json_report(scratch, "trace").at("processes"); }

  // What each process that used a GPU held there at its peak.
  std::vector<int> peak_mebibytes() const {
    std::vector<int> peaks;
    for (const json& process : processes()) {
      for (const json& gpu : process.at("gpus")) {
        peaks.push_back(gpu.at("peak").at("direct_bytes").get<int64_t>() >> 20);
      }
    }
    return peaks;
  }

  // Records a program that leaks at `line` of the folder "project", which then goes away.
  void expect_trace_outlives_project(const Arguments& program, const std::string& line) const {
    const Result recorded = run(program);
    ASSERT_EQ(recorded.status, 0) << recorded.err;
    const json before = json_report(scratch, "trace");
    const std::string text = report("trace").out;
    ASSERT_EQ(before.at("findings").size(), 1) << text;
    EXPECT_EQ(before.at("findings").at(0).at("site").at("source"), line);
    EXPECT_THAT(text, HasSubstr(line));

    fs::remove_all(scratch / "project");
    EXPECT_EQ(report("trace").out, text);
    const Scratch laptop;
    fs::rename(scratch / "trace", laptop / "copy");
    EXPECT_EQ(json_report(laptop, "copy"), before);
  }

  Scratch scratch;
};

auto names_the_cause(const std::string& cause) {
  return AllOf(HasSubstr("vramtrace: "), ContainsRegex(cause),
               Not(ContainsRegex("[Nn]o problems")));
}

TEST_F(Cli, RunExitsWithTheJobsStatusAndStillReports) {
  const Result result = run(job({"allocate", "12", "exit", "42"}));
  EXPECT_EQ(result.status, 42);
  EXPECT_THAT(result.err, AllOf(HasSubstr("job.cpp:"), ContainsRegex("[Ss]imulat")));
  EXPECT_EQ(processes().at(0).at("complete"), true);
}

TEST_F(Cli, FindingsDoNotChangeTheStatus) {
  const Result result = run(job({"leak", "40"}));
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(json_report(scratch, "trace").at("findings").at(0).at("kind"), "growth");
  EXPECT_EQ(report("trace").status, 0);
}

TEST_F(Cli, AKilledJobGivesTheShellsStatusAndItsLeakIsFound) {
  EXPECT_EQ(run(job({"leak", "40", "raise", std::to_string(SIGKILL)})).status, 128 + SIGKILL);
  EXPECT_THAT(peak_mebibytes(), ElementsAre(160));
  EXPECT_EQ(processes().at(0).at("complete"), false);
  const json finding = json_report(scratch, "trace").at("findings").at(0);
  EXPECT_EQ(finding.at("kind"), "growth");
  EXPECT_NE(finding.at("severity"), "note");
}

TEST_F(Cli, TheSignalThatKilledTheJobIsNamed) {
  EXPECT_THAT(run(job({"allocate", "1", "raise", std::to_string(SIGTERM)})).err,
              HasSubstr("the job was killed by SIGTERM"));
  const Arguments simulate = {vramtrace(), "simulate", "--", "sh", "-c"};
  EXPECT_THAT(scratch.run(simulate + Arguments{"kill -KILL $$"}).err, HasSubstr("by SIGKILL"));
  EXPECT_EQ(scratch.run(simulate + Arguments{"exit 137"}).err, "");
}

TEST_F(Cli, AMistakenOptionIsGivenItsRightForm) {
  for (const auto& [command, option, hint] :
       {std::tuple("simulate", "--memory=16", "that is 16 bytes. Give a unit"),
        {"simulate", "--context-size=343", "343MiB"},
        {"run", "--memory=16GiB", "vramtrace simulate --memory ... -- vramtrace run"},
        {"run", "--json", "vramtrace report TRACE --json"},
        {"simulate", "--native", "vramtrace run --native"},
        {"run", "--colour", "not expected: --colour"}}) {
    const Result result = scratch.run({vramtrace(), command, option, "--", "true"});
    EXPECT_EQ(result.status, 2) << option;
    EXPECT_THAT(result.err, HasSubstr(hint));
  }
}

TEST_F(Cli, AMistakenCommandIsGivenItsRightForm) {
  const Result unknown = scratch.run({vramtrace(), "python", "train.py"});
  EXPECT_EQ(unknown.status, 2);
  EXPECT_THAT(unknown.err, AllOf(HasSubstr("no command 'python'"), HasSubstr("run, report")));
  EXPECT_THAT(scratch.run({vramtrace(), "help"}).out, HasSubstr("doctor"));
  EXPECT_THAT(scratch.run({vramtrace(), "help", "report"}).out, HasSubstr("--html"));
  scratch.write("train.py", "");
  EXPECT_THAT(run({"train.py"}).err, HasSubstr("write python train.py"));
}

TEST_F(Cli, AWordInTheWrongPlaceIsGivenItsOption) {
  fs::create_directory(scratch / "recorded");
  const auto refusal = [&](std::vector<std::string> words) {
    words.insert(words.begin(), vramtrace());
    const Result result = scratch.run(words);
    EXPECT_EQ(result.status, 2) << result.err;
    return result.err;
  };
  EXPECT_THAT(refusal({"simulate", "2", "--", "true"}), HasSubstr("simulate --gpus 2"));
  EXPECT_THAT(refusal({"run", "2", "true"}), HasSubstr("run --simulate 2"));
  EXPECT_THAT(refusal({"report", "--html", "recorded"}), HasSubstr("recorded is a directory"));
  // After the dashes, any word is a program.
  EXPECT_EQ(scratch.run({vramtrace(), "simulate", "--", "2"}).status, 127);
}

TEST_F(Cli, RunForwardsSignalsToTheJob) {
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU}) {
    fs::remove_all(scratch / "trace");
    const std::string text = std::to_string(number);
    const Result result = run(job({"allocate", "1", "signal-parent", text, "exit", "5"}));
    ASSERT_EQ(result.out, "received " + text + '\n');
    EXPECT_EQ(result.status, 5) << "after signal " << number;
    EXPECT_THAT(result.err, HasSubstr("job.cpp:")) << "after signal " << number;
  }
}

// A shell function that prints the witness's title. The witness starts after the job, and until
// then every signal is forwarded.
constexpr const char* kAwaitWitness = R"(await_witness() {
    for try in $(seq 400); do
      for status in $(grep -ls "^PPid:.$PPID$" /proc/[0-9]*/status); do
        tr -s '\0' ' ' <"${status%status}cmdline" | grep -F '(witness)' && return
      done; sleep 0.05
    done
  }
)";

TEST_F(Cli, ASignalToTheWholeGroupReachesTheJobOnce) {
  scratch.write("job.sh", std::string(kAwaitWitness) + R"(await_witness >&2; exec "$@")");
  const std::string term = std::to_string(SIGTERM);
  const Result result =
      scratch.run(Arguments{"setsid", "--wait"} + launcher() + Arguments{"--", "sh", "job.sh"} +
                  job({"signal-group", term, "signal-parent", term}));
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.out, "received " + term + "\nreceived " + term + '\n');
}

TEST_F(Cli, APatternPicksTheWitnessOnlyWithTheJob) {
  scratch.write("job.sh", std::string(kAwaitWitness) + "await_witness");
  EXPECT_EQ(run({"sh", "job.sh"}).out, "(witness) sh job.sh \n");
}

TEST_F(Cli, TheJobRunsUnrecordedWhereNothingCanBeWritten) {
  scratch.write("trace", "a file is in the way");
  const Result result = run(job({"allocate", "1", "exit", "7"}));
  EXPECT_EQ(result.status, 7);
  EXPECT_THAT(result.err, AllOf(names_the_cause("trace: Not a directory"),
                                HasSubstr("without being recorded"), HasSubstr("no report")));
}

TEST_F(Cli, AnAttemptThatRecordedNothingLeavesTheDirectoryFree) {
  ASSERT_EQ(run({"false"}).status, 1);
  const Result unused = report("trace");
  EXPECT_THAT(unused.out + unused.err, HasSubstr("nothing was recorded"));
  ASSERT_EQ(run(job({"allocate", "12"})).status, 0);
  EXPECT_THAT(peak_mebibytes(), ElementsAre(12));
  EXPECT_EQ(run(job({"allocate", "12"})).status, 2);
}

// nohup and the like ignore a signal on the job's behalf.
TEST_F(Cli, TheJobInheritsTheSignalStateThatItWouldWithoutRun) {
  const Arguments nohup = {"env", "--ignore-signal=HUP", "--block-signal=USR2"};
  const Arguments show = {"grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"};
  const std::string expected = scratch.run(nohup + show).out;
  ASSERT_THAT(expected, HasSubstr("SigIgn"));
  EXPECT_EQ(scratch.run(nohup + launcher() + Arguments{"--"} + show).out, expected);
}

TEST_F(Cli, TheJobsStreamsAndArgumentsAreItsOwn) {
  const Arguments feed = {"sh", "-c", R"(printf 'in\0put' | "$@")", "sh"};
  const Arguments echo = {"sh", "-c", R"(cat; printf '[%s]' "$@"; echo warning >&2)", "sh"};
  const Arguments awkward = {"two words", "", "--help", "--", "-o", "$HOME"};
  const Result result = scratch.run(feed + launcher() + Arguments{"--"} + echo + awkward);
  EXPECT_EQ(result.out, std::string("in\0put", 6) + "[two words][][--help][--][-o][$HOME]");
  EXPECT_THAT(result.err, testing::StartsWith("warning\n"));
}

TEST_F(Cli, NoReportOnlyRecords) {
  const Result result =
      scratch.run(launcher() + Arguments{"--no-report", "--"} + job({"allocate", "12"}));
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, Not(HasSubstr("job.cpp")));
  EXPECT_THAT(peak_mebibytes(), ElementsAre(12));
}

TEST_F(Cli, RunKeepsAnExistingPreload) {
  const Result result =
      run(job({"allocate", "12"}), {{"LD_PRELOAD", build_path("tests/lib/libcli_greeter.so")}});
  EXPECT_THAT(result.out, HasSubstr("preloaded into cli_job\n"));
  EXPECT_THAT(peak_mebibytes(), ElementsAre(12));
}

TEST_F(Cli, BarePreloadRecordsWithoutTheLauncher) {
  const Result result =
      scratch.run(Arguments{vramtrace(), "simulate", "--", "env", "VRAMTRACE_OUTPUT=trace",
                            "LD_PRELOAD=" + build_path("lib/libvramtrace.so")} +
                  job({"allocate", "12"}));
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.err, "");
  EXPECT_THAT(peak_mebibytes(), ElementsAre(12));
  EXPECT_THAT(report("trace").out, HasSubstr("job.cpp:"));
}

TEST_F(Cli, ChildrenAreFollowedThroughFork) {
  ASSERT_EQ(run(job({"fork", "3", "fork", "5", "allocate", "7"})).status, 0);
  EXPECT_THAT(peak_mebibytes(), UnorderedElementsAre(3, 5, 7));
}

TEST_F(Cli, AProcessIsFollowedThroughExec) {
  ASSERT_EQ(run(job({"allocate", "3", "exec", "allocate", "5"})).status, 0);
  EXPECT_THAT(peak_mebibytes(), UnorderedElementsAre(3, 5));
  EXPECT_EQ(processes().at(0).at("pid"), processes().at(1).at("pid"));
}

TEST_F(Cli, AShellScriptThatChangesDirectoryIsOneJob) {
  const std::string script = R"(cd / && { "$0" allocate 3 & "$0" allocate 5; wait; })";
  ASSERT_EQ(run(Arguments{"sh", "-c", script} + job({})).status, 0);
  EXPECT_THAT(peak_mebibytes(), UnorderedElementsAre(3, 5));
  EXPECT_EQ(processes().size(), 2) << "the shell never used CUDA";
}

TEST_F(Cli, AMissingTraceIsNamed) {
  const Result result = report("nowhere");
  EXPECT_EQ(result.status, 2);
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, names_the_cause("nowhere.*(does not exist|[Nn]o such)"));
}

TEST_F(Cli, AnEmptyTraceIsNamed) {
  fs::create_directory(scratch / "folder");
  const Result result = report("folder");
  EXPECT_EQ(result.status, 2);
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, names_the_cause("folder.*empty"));
}

TEST_F(Cli, ACommandThatDoesNotExistIsNamed) {
  const Result result = run({"pyhton", "train.py"});
  EXPECT_EQ(result.status, 127);
  EXPECT_THAT(result.err, names_the_cause("pyhton.*(not found|[Nn]o such)"));
  EXPECT_FALSE(fs::exists(scratch / "trace")) << "it would stand in the way of the next attempt";
}

TEST_F(Cli, ACommandThatCannotRunIsNamed) {
  const Result result = run({scratch.write("train.py", "print()\n")});
  EXPECT_EQ(result.status, 126);
  EXPECT_THAT(result.err, names_the_cause("train.py.*([Pp]ermission|executable)"));
}

TEST_F(Cli, AJobThatNeverUsedCudaIsNamed) {
  const Result result = run(job({"exit", "3"}));
  EXPECT_EQ(result.status, 3);
  EXPECT_THAT(result.err, names_the_cause("(never|[Nn]o process).* used CUDA"));
}

TEST_F(Cli, ANativeTraceReadsTheSameWithoutItsSourcesAndBinaries) {
  scratch.write("project/leak.cpp", R"(
    extern "C" int cudaMalloc(void**, unsigned long);
    int main() {
      void* block;
      for (int step = 0; step < 40; ++step)
        cudaMalloc(&block, 4 << 20);
    })");
  const Result compiled = scratch.run({COMPILER, "-g", "-o", "project/leak", "project/leak.cpp",
                                       STATIC_RUNTIME, "-ldl", "-pthread"});
  ASSERT_EQ(compiled.status, 0) << compiled.err;
  expect_trace_outlives_project({"project/leak"}, "cudaMalloc(&block, 4 << 20);");
}

TEST_F(Cli, APythonTraceReadsTheSameWithoutItsSources) {
  scratch.write("project/leak.py", R"(
from ctypes import CDLL, byref, c_size_t, c_void_p
runtime = CDLL("libcudart.so.13")
for step in range(40):
    runtime.cudaMalloc(byref(c_void_p()), c_size_t(4 << 20))
)");
  expect_trace_outlives_project({torch_python(), "project/leak.py"},
                                "runtime.cudaMalloc(byref(c_void_p()), c_size_t(4 << 20))");
}

}  // namespace
}  // namespace vramtrace::test
