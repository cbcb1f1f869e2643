// Real launchers, on loopback and simulated GPUs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tests/clusters/made_up_rank.h"
#include "tests/support/report.h"

namespace vramtrace::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string free_loopback_port() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size);
  close(probe);
  return std::to_string(ntohs(address.sin_port));
}

size_t count_reports(const std::string& text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find("To see this again", at)) != std::string::npos; ++at) ++count;
  return count;
}

class Cluster : public testing::Test {
 protected:
  // Runs a shell script on a machine with four GPUs. $V is vramtrace, and $RANK_PY the job.
  Result shell(const std::string& script, Environment environment = {}) {
    environment.insert({{"V", vramtrace()}, {"RANK_PY", source_path("tests/clusters/rank.py")}});
    Result result = scratch.run({vramtrace(), "simulate", "--gpus", "4", "--", "sh", "-ec", script},
                                environment);
    EXPECT_EQ(result.status, 0) << result.err;
    return result;
  }

  // Rank N holds N + 1 MiB, so the job itself says whether each process has the right rank.
  static std::vector<int> ranks_of(const json& report) {
    std::vector<int> ranks;
    for (const json& process : report["processes"]) {
      if (process["gpus"].empty()) continue;  // A launcher that only counted the GPUs.
      ranks.push_back(process["rank"]);
      EXPECT_EQ(process["gpus"].back()["peak"]["direct_bytes"], (ranks.back() + 1) << 20);
    }
    return ranks;
  }

  static void expect_only_the_stray_of(int rank, const json& report) {
    json pids = json::array();
    for (const json& process : report["processes"]) {
      if (process["rank"] == rank) pids.push_back(process["pid"]);
    }
    ASSERT_EQ(report["findings"].size(), 1) << report["findings"];
    const json& finding = report["findings"][0];
    EXPECT_EQ(finding["kind"], "stray-context");
    EXPECT_EQ(finding["pids"], pids);
    EXPECT_EQ(finding["site"]["source"], "cuda.cudaFree(None)");
  }

  void expect_four_ranks(const std::string& trace = "trace") {
    const json report = json_report(scratch, trace);
    EXPECT_THAT(ranks_of(report), ElementsAre(0, 1, 2, 3));
    EXPECT_THAT(report["warnings"], IsEmpty());
    expect_only_the_stray_of(2, report);
  }

  const std::string mpirun =
      "mpirun --allow-run-as-root --oversubscribe --host localhost:4 -n 4 --mca plm isolated "
      "--mca oob_tcp_if_include lo ";
  Scratch scratch;
};

TEST_F(Cluster, TorchrunWithTwoAgentsAndAnElasticRestart) {
  shell(R"(agent() {
        $V run -o trace -- $PYTHON -m torch.distributed.run --nnodes 2 --nproc-per-node 2 \
          --max-restarts 2 --local-addr 127.0.0.1 --rdzv-backend c10d --rdzv-id job \
          --rdzv-endpoint 127.0.0.1:$PORT --rdzv-conf is_host=$1 $RANK_PY 2 4
      }
      agent 0 &
      agent 1
      wait $!)",
        {{"PYTHON", torch_python()}, {"PORT", free_loopback_port()}, {"VRAMTRACE_RUN_ID", "job"}});
  const json report = json_report(scratch, "trace");
  EXPECT_THAT(ranks_of(report), ElementsAre(0, 0, 1, 1, 2, 2, 3, 3));
  expect_only_the_stray_of(2, report);
  // Rank 0 failed by itself, and the agents ended the other three.
  EXPECT_THAT(report["warnings"], ElementsAre(AllOf(HasSubstr("killed"), HasSubstr("ranks 1-3"))));
}

TEST_F(Cluster, AroundMpirun) {
  shell("$V run -o trace -- " + mpirun + "python3 $RANK_PY 2");
  expect_four_ranks();
}

TEST_F(Cluster, InsideMpirunTheTasksShareATraceAndOneReports) {
  const Result result = shell(mpirun + "$V run -o trace -- python3 $RANK_PY 2");
  EXPECT_EQ(count_reports(result.err), 1) << result.err;
  expect_four_ranks();
}

TEST_F(Cluster, AccelerateLaunch) {
  shell(
      "$V run -o trace -- $ACCELERATE launch --multi_gpu --num_processes 4 --main_process_ip "
      "127.0.0.1 --main_process_port $PORT $RANK_PY 2",
      {{"ACCELERATE", cache_path("trainers/bin/accelerate")},
       {"PORT", free_loopback_port()},
       {"HF_HOME", scratch / "hub"},
       {"HF_HUB_OFFLINE", "1"},
       {"HF_HUB_DISABLE_TELEMETRY", "1"}});
  expect_four_ranks();
}

// What srun(1) says that it sets for each task.
const Environment kSlurmStep = {{"SLURM_JOB_ID", "4711"},
                                {"SLURM_STEP_ID", "0"},
                                {"SLURM_JOB_NUM_NODES", "2"},
                                {"SLURM_NTASKS", "4"},
                                {"SLURM_STEP_NUM_TASKS", "4"}};

TEST_F(Cluster, SlurmsVariablesGiveRanksAndOneTrace) {
  const Result result = shell(
      "for n in 3 2 1 0; do SLURM_PROCID=$n SLURM_LOCALID=$n $V run -- python3 $RANK_PY 2; done",
      kSlurmStep);
  EXPECT_EQ(count_reports(result.err), 1) << result.err;
  expect_four_ranks("vramtrace-4711.0");
}

TEST_F(Cluster, SlurmsMissingRanksAreNamed) {
  shell("for n in 2 0; do SLURM_PROCID=$n $V run -o trace -- python3 $RANK_PY 9; done", kSlurmStep);
  EXPECT_THAT(json_report(scratch, "trace")["warnings"].dump(), HasSubstr("no trace of ranks 1,3"));
}

TEST_F(Cluster, CommandsOfOneSlurmScriptOrShellAreDifferentRuns) {
  const std::string twice =
      "rm -rf vramtrace-*; for n in 1 2; do $V run -- python3 $RANK_PY 9; done; "
      "ls -d vramtrace-* | wc -l";
  Environment variables = {
      {"SLURM_JOB_ID", "79"}, {"SLURM_JOB_NUM_NODES", "2"}, {"SLURM_PROCID", "0"}};
  EXPECT_EQ(shell(twice, variables).out, "2\n");
  variables.insert(kSlurmStep.begin(), kSlurmStep.end());
  EXPECT_EQ(shell(twice, variables).out, "1\n");
  variables["SLURM_PTY_PORT"] = "4000";
  EXPECT_EQ(shell(twice, variables).out, "2\n");
}

TEST_F(Cluster, AJobThatSlurmRequeuesRunsBesideItsFirstAttempt) {
  const Result result = shell(
      "for n in 0 1; do SLURM_RESTART_COUNT=$n RANK=$n $V run -o trace -- python3 $RANK_PY 9; "
      "done; "
      "mv trace-* again");
  EXPECT_THAT(result.err, HasSubstr("so this one goes to trace-"));
  EXPECT_THAT(ranks_of(json_report(scratch, "trace")), ElementsAre(0));
  EXPECT_THAT(ranks_of(json_report(scratch, "again")), ElementsAre(1));
}

TEST_F(Cluster, ARequeuedStepIsAnotherRunThoughItsNumbersAreTheSame) {
  shell(
      "for n in 0 1; do SLURM_RESTART_COUNT=$n SLURM_PROCID=$n $V run -- python3 $RANK_PY 9; done",
      kSlurmStep);
  EXPECT_THAT(ranks_of(json_report(scratch, "vramtrace-4711.0")), ElementsAre(0));
  EXPECT_THAT(ranks_of(json_report(scratch, "vramtrace-4711.0-restart1")), ElementsAre(1));
}

TEST_F(Cluster, TheTaskThatEndedFirstGivesTheJobsSignal) {
  const Result result = shell(
      "for signal in 9 15 15 15 15 15; do SLURM_PROCID=1 $V run -o trace -- "
      "sh -c \"python3 $RANK_PY 9; kill -$signal \\$\\$\" || true; done; $V report trace",
      kSlurmStep);
  EXPECT_THAT(result.out, HasSubstr("killed by signal 9"));
}

TEST_F(Cluster, ALaterTaskReportsWhenItFails) {
  const Result result = shell(
      "SLURM_PROCID=2 $V run -- sh -c 'python3 $RANK_PY 2; exit 3' || test $? = 3", kSlurmStep);
  EXPECT_THAT(result.err, HasSubstr("cuda.cudaFree(None)"));
}

TEST_F(Cluster, TheInnermostLauncherGivesTheRank) {
  shell("SLURM_PROCID=1 RANK=3 $V run -o trace -- python3 $RANK_PY 9", kSlurmStep);
  EXPECT_THAT(ranks_of(json_report(scratch, "trace")), ElementsAre(3));
}

TEST_F(Cluster, OutputNeverOverwritesOrJoinsAnotherRun) {
  shell("RANK=0 $V run -o trace -- python3 $RANK_PY 9");
  const json before = json_report(scratch, "trace");
  const Result again = shell("RANK=1 $V run -o trace -- touch ran || test $? = 2");
  EXPECT_THAT(again.err, HasSubstr("already holds an earlier run"));
  EXPECT_FALSE(fs::exists(scratch / "ran"));
  // With no launcher to refuse it, the job runs and its trace goes beside the other.
  shell("RANK=1 LD_PRELOAD=$RECORDER VRAMTRACE_OUTPUT=trace VRAMTRACE_RUN_ID=b python3 $RANK_PY 9",
        {{"RECORDER", build_path("lib/libvramtrace.so")}});
  EXPECT_THAT(ranks_of(json_report(scratch, "trace-b")), ElementsAre(1));
  EXPECT_EQ(json_report(scratch, "trace"), before);
}

TEST_F(Cluster, ATraceIsPrivateWhateverTheUmask) {
  scratch.write("killed.py",
                "import os\nexec(open(os.environ['RANK_PY']).read())\nos.kill(os.getpid(), 9)");
  shell("umask 0; RANK=0 $V run -o trace -- python3 killed.py 9 || test $? = 137");
  std::vector<fs::path> paths(fs::recursive_directory_iterator(scratch / "trace"), {});
  EXPECT_GE(paths.size(), 5);  // The run id, the folder, its records and its ring, and symbols.
  paths.emplace_back(scratch / "trace");
  for (const fs::path& path : paths) {
    EXPECT_EQ(status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
  }
}

TEST(ManyHosts, TracesMergeWhetherListedOrCopiedTogether) {
  const Scratch scratch;
  for (uint32_t rank = 0; rank < 6; ++rank) {
    write_made_up_rank(scratch / ("from-" + std::to_string(rank / 2)), rank, 6);
  }
  const json listed = json_report(scratch, "from-0", {"from-2", "from-1"});
  ASSERT_EQ(listed["processes"].size(), 6);
  EXPECT_EQ(listed["processes"][5]["host"], "node2");
  EXPECT_THAT(listed["warnings"], IsEmpty());
  EXPECT_THAT(listed["findings"], IsEmpty());

  for (const char* part : {"from-0", "from-1", "from-2"}) {
    fs::copy(scratch / part, scratch / "all", fs::copy_options::recursive);
  }
  EXPECT_EQ(json_report(scratch, "all"), listed);
  EXPECT_EQ(json_report(scratch, "all", {"from-1"}), listed);
  EXPECT_THAT(json_report(scratch, "from-0", {"from-2"})["warnings"],
              ElementsAre(HasSubstr("no trace of ranks 2-3")));
}

TEST(ManyHosts, AThousandRanksGiveOneScreenThatNamesTheOddOnes) {
  const Scratch scratch;
  std::map<uint32_t, Oddity> odd = {{345, Oddity::kLeaks},
                                    {517, Oddity::kStrays},
                                    {778, Oddity::kHoldsMore},
                                    {901, Oddity::kIsKilled}};
  for (uint32_t rank = 0; rank < 1024; ++rank) {
    write_made_up_rank(scratch / "trace", rank, 1024, odd[rank]);
  }
  const std::string text = scratch.run({vramtrace(), "report", "trace"}).out;
  EXPECT_THAT(text, AllOf(HasSubstr("2 problems in 1024 processes"), HasSubstr("rank 345"),
                          HasSubstr("rank 517"), HasSubstr("rank 778"), HasSubstr("rank 901")));
  EXPECT_LE(std::ranges::count(text, '\n'), 50) << text;
}

}  // namespace
}  // namespace vramtrace::test
